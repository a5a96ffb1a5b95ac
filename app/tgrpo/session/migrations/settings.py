"""The settings that a run of an earlier release, or of the recipe, began with."""

from collections.abc import Mapping
from typing import Any

_FILLED_IN_LIMIT = 30_000  # where nobody set one. Answers were cut to it, which is a fault and not a setting
_UNWRITTEN = {
    "data.shuffle": False,
    "data.drop_last": True,
    "judge.focus": False,
    "judge.sees": "answer",
    "reward.support_weight": 0,
    "support.backend": "judge",
}
"""What they did before there was a setting for it, where that is not today's default."""


def as_begun(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns stored settings by dotted key, with nothing left to a default that has changed since."""
    if "data.shuffle" in stored:
        return dict(stored)
    # A price of 0 meant none. Under a limit on cost it stays 0, so that the run is not refused.
    is_capped = bool(stored.get("budget.max_cost"))
    kept = {key: value for key, value in stored.items() if is_capped or not (key.startswith("prices.") and value == 0)}
    if kept.get("judge.max_input_tokens") == _FILLED_IN_LIMIT:
        del kept["judge.max_input_tokens"]
    return _UNWRITTEN | kept
