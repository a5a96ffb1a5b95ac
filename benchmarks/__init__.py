"""Measurements for the docs. `make bench` runs the speed benchmarks; `make bench ARGS=name` runs one of any."""
