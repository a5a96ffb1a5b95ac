"""The learning rate over a run."""

import math

from tgrpo.core.settings.config import OptimizerSettings


def learning_rate_at(step: int, settings: OptimizerSettings) -> float:
    """Returns the rate after a linear warm-up and a cosine that ends at `decay_steps`. Steps count from 1."""
    if step <= settings.warmup_steps:
        return settings.learning_rate * step / settings.warmup_steps
    if settings.decay_steps is None:
        return settings.learning_rate
    progress = min((step - 1 - settings.warmup_steps) / (settings.decay_steps - settings.warmup_steps), 1)
    return settings.learning_rate * (1 + math.cos(math.pi * progress)) / 2
