"""Judges: each compares two answers to one question."""
