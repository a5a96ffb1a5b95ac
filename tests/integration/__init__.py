"""Slower checks against software that others wrote. `make integration` runs them, and `make test` does not."""
