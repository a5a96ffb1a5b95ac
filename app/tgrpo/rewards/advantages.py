"""Group-relative advantages."""

import math
import statistics
from collections.abc import Sequence
from typing import TypeGuard

_ROUNDING = 1e-9  # rewards closer than this differ by arithmetic, not by merit


def is_known(reward: float | None) -> TypeGuard[float]:
    return reward is not None and math.isfinite(reward)


def advantages(rewards: Sequence[float | None], *, divide_by_std: bool = True) -> list[float]:
    """Returns reward - mean, by default over (sample std + 1e-6).

    A missing or non-finite reward is left out of the mean and the std, and gets 0, so it is not trained on.
    """
    known = {index: reward for index, reward in enumerate(rewards) if is_known(reward)}
    result = [0.0] * len(rewards)
    if known and max(known.values()) - min(known.values()) > _ROUNDING:
        mean, spread = statistics.fmean(known.values()), statistics.stdev(known.values())
        for index, reward in known.items():
            if abs(reward - mean) > _ROUNDING:
                result[index] = (reward - mean) / (spread + 1e-6 if divide_by_std else 1)
    return result
