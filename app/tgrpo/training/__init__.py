"""A training run: the coordinator, its inputs and saved states, validation, and the files that show it."""
