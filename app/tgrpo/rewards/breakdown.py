"""How each of a group's rewards adds up."""

from typing import NamedTuple

from tgrpo.core.records import Score
from tgrpo.core.settings.config import RewardSettings
from tgrpo.core.user_code import name_in
from tgrpo.rewards.base import method_named

_ROUNDING = 1e-6


class Part(NamedTuple):
    """One term of a reward, with a value for each answer."""

    name: str
    weight: float
    values: list[float | None]


def parts_of(settings: RewardSettings, score: Score) -> list[Part]:
    """Returns terms whose weighted sum is the reward. What a plugin's method does not explain is a term of its name."""
    values = {"tournament": score.tournament, "format": score.format} | score.terms
    weights = dict(method_named(settings.method).weights(settings, score))
    added = {"exact_match": settings.exact_match_weight, "f1": settings.f1_weight, "support": settings.support_weight}
    added |= {"overlong": 1} | {name: settings.weights.get(name, 1) for name in map(name_in, settings.functions)}
    for name, weight in added.items():
        weights[name] = weights.get(name, 0) + weight
    parts = [Part(name, weight, list(values[name])) for name, weight in weights.items() if weight and name in values]
    rest = [
        None if reward is None else reward - sum(part.weight * (part.values[slot] or 0) for part in parts)
        for slot, reward in enumerate(score.rewards)
    ]
    return [Part(settings.method, 1, rest), *parts] if any(abs(each or 0) > _ROUNDING for each in rest) else parts
