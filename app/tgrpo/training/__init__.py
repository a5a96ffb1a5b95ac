"""The training algorithm: the coordinator, saved states, validation, the KL penalty and evolving rubrics."""
