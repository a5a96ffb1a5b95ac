"""Reward methods beside the tournament. Each is free of I/O."""
