"""What every other package stands on: records, settings, errors, and small helpers."""
