"""The run folder: journal, output files, checkpoints and trackers."""
