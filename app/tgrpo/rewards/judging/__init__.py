"""Asking the judge for all that a group's rewards need."""
