"""Reading the batches that TRL gives a reward function."""
