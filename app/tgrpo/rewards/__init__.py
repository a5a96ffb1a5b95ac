"""From verdicts to advantages. No I/O."""
