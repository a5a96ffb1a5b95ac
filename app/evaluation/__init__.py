"""Benchmarks and comparisons: prompts, parsing and arithmetic. No I/O."""
