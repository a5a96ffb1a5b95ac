"""Delivering jobs through Redis, with leases, rate limits and a shared cache. It knows nothing of what the jobs do."""
