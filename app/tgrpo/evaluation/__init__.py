"""Scoring a policy on benchmarks, and comparing the results."""
