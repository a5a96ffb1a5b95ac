"""Readers of users' data files, and downloads."""
