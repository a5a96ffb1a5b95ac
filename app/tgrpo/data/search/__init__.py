"""Ranking passages by their words and by their meaning, for a corpus and for the grounded task alike."""
