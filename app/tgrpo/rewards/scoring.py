"""From all that is known about a group to its rewards and advantages."""

import math
import statistics
from collections.abc import Sequence
from typing import TypeGuard

from tgrpo.core.records import Evidence, NoSignal, Score
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.base import format_rewards, method_named
from tgrpo.rewards.listwise import why_lists_have_no_signal
from tgrpo.rewards.methods.references import reference_terms
from tgrpo.rewards.ratings import count_wins, has_probabilities
from tgrpo.rewards.signal import judged, why_no_signal
from tgrpo.rewards.support import support_rewards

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


def score_group(settings: RewardSettings, evidence: Evidence) -> Score:
    terms, size = dict(method_named(settings.method).terms(settings, evidence)), len(evidence.entries)
    if "reward" not in terms or any(len(values) != size for values in terms.values()):
        raise ValueError(f'the reward {settings.method} must give "reward", and a value in each term for every answer')
    totals = terms.pop("reward")
    rewards = [total if is_known(total) else math.nan for total in totals]
    if settings.exact_match_weight or settings.f1_weight:
        terms |= reference_terms(evidence)
        rewards = [
            reward + settings.exact_match_weight * exact + settings.f1_weight * f1
            for reward, exact, f1 in zip(rewards, terms["exact_match"], terms["f1"], strict=True)
        ]
    if limit := settings.overlong_after:
        terms["overlong"] = [min(limit - entry.tokens, 0) / settings.overlong_scale for entry in evidence.entries]
        rewards = [reward + penalty for reward, penalty in zip(rewards, terms["overlong"], strict=True)]
    for name, (weight, values) in _added_terms(settings, evidence).items():
        if name in terms:
            raise ValueError(f"the reward {settings.method} has a term {name} of its own, so rename that function")
        terms[name] = values
        rewards = [
            reward + weight * (value if is_known(value) else 0) for reward, value in zip(rewards, values, strict=True)
        ]
    relative = advantages(rewards, divide_by_std=settings.divide_by_std)
    tournament = [won or 0.0 for won in _or_none(terms.pop("tournament", [0.0] * size))]
    return Score(
        wins=count_wins(size, evidence.matches),
        tournament=tournament,
        format=format_rewards(evidence.entries),
        terms={name: _or_none(values) for name, values in terms.items()},
        rewards=_or_none(rewards),
        advantages=relative,
        no_signal=_no_signal(evidence, tournament, relative),
        hard_fallback=settings.verdicts == "soft" and not has_probabilities(judged(evidence.matches)),
    )


def _added_terms(settings: RewardSettings, evidence: Evidence) -> dict[str, tuple[float, Sequence[float]]]:
    """Returns the weight and the values of support and of each function. One None leaves a function out."""
    added: dict[str, tuple[float, Sequence[float]]] = {}
    if evidence.support:
        added["support"] = settings.support_weight, support_rewards(evidence.support)
    for name, values in evidence.functions.items():
        known = [value for value in values if value is not None]
        added[name] = settings.weights.get(name, 1), known if len(known) == len(values) else [math.nan] * len(values)
    return added


def _or_none(values: Sequence[float | None]) -> list[float | None]:
    return [value if is_known(value) else None for value in values]


def _no_signal(evidence: Evidence, tournament: Sequence[float], relative: Sequence[float]) -> NoSignal:
    """Returns why a group teaches nothing. A judge that picks a position counts even if other terms still differ."""
    answers = [entry.entrant for entry in evidence.entries]
    if evidence.lists:
        cause = why_lists_have_no_signal(answers, evidence.lists)
    else:
        cause = why_no_signal(answers, evidence.matches, evidence.rematch)
    is_level = len({won for won, answer in zip(tournament, answers, strict=True) if answer}) == 1
    if cause == "one_position" and is_level:
        return cause
    if any(relative):
        return ""
    return cause if cause in ("blank", "identical") or (cause and (evidence.matches or evidence.lists)) else "equal"
