"""Stored rollouts of earlier releases."""

import sqlite3


def migrate_rollouts(db: sqlite3.Connection) -> None:
    """They have the present shape."""
