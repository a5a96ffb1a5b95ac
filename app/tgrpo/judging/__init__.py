"""Judging a group of answers through the queue: its matches, grades and citation checks, and audits of the judge."""
