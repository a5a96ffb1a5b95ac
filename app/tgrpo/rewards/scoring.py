"""From all that is known about a group to its rewards and advantages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tgrpo import registry as plugins
from tgrpo.records import Entry, Evidence, Score
from tgrpo.rewards.advantages import advantages
from tgrpo.rewards.grounded import gated_reward
from tgrpo.rewards.pointwise import mixture, pointwise_reward
from tgrpo.rewards.ratings import count_wins, has_probabilities
from tgrpo.rewards.rubric import dr_tulu_terms
from tgrpo.rewards.tournament import judged, tournament_rewards
from tgrpo.settings.config import RewardSettings

Terms = dict[str, Sequence[float]]
"""Named parts of a reward, each with a value for every answer. "reward" is their total."""


@dataclass(frozen=True)
class Method:
    terms: Callable[[RewardSettings, Evidence], Terms]
    plays_matches: bool = False
    grades_answers: bool = False
    checks_citations: bool = False

    @property
    def needs_judge(self) -> bool:
        return self.plays_matches or self.grades_answers


def _formats(entries: Sequence[Entry]) -> list[float]:
    return [float(entry.format == "ok") for entry in entries]


def _with_format(settings: RewardSettings, evidence: Evidence, values: Sequence[float]) -> Terms:
    pairs = zip(values, _formats(evidence.entries), strict=True)
    return {"reward": [value + settings.format_weight * formed for value, formed in pairs]}


def _pairwise(settings: RewardSettings, evidence: Evidence) -> Terms:
    won = tournament_rewards(settings, [entry.answer for entry in evidence.entries], evidence.matches)
    return {"tournament": won} | _with_format(settings, evidence, won)


def _pointwise(settings: RewardSettings, evidence: Evidence) -> Terms:
    points = [pointwise_reward(evidence.question.rubrics, grade) for grade in evidence.grades]
    return {"pointwise": points} | _with_format(settings, evidence, points)


def _mixture(settings: RewardSettings, evidence: Evidence) -> Terms:
    terms = _pairwise(settings, evidence) | _pointwise(settings, evidence)
    return terms | _with_format(settings, evidence, mixture(terms["pointwise"], terms["tournament"], settings.alpha))


def _grounded(settings: RewardSettings, evidence: Evidence) -> Terms:
    gated = [gated_reward(settings.grounded, evidence.question, entry) for entry in evidence.entries]
    terms: Terms = {name: [parts[name] for parts in gated] for name in ("path", "evidence", "answer")}
    return terms | {"reward": [sum(parts.values()) for parts in gated]}


def _rubric(settings: RewardSettings, evidence: Evidence) -> Terms:
    each = zip(evidence.entries, evidence.grades, evidence.citations, strict=True)
    rows = [dr_tulu_terms(evidence.question.rubrics, *known, citations=settings.citations) for known in each]
    return {name: [row[name] for row in rows] for name in rows[0]}


_METHODS = {
    "pairwise": Method(_pairwise, plays_matches=True),
    "pointwise": Method(_pointwise, grades_answers=True),
    "mixture": Method(_mixture, plays_matches=True, grades_answers=True),
    "grounded": Method(_grounded),
    "rubric": Method(_rubric, grades_answers=True, checks_citations=True),
}


def method_named(name: str) -> Method:
    return _METHODS.get(name) or plugins.load("rewards", name)


def score_group(settings: RewardSettings, evidence: Evidence) -> Score:
    terms, size = method_named(settings.method).terms(settings, evidence), len(evidence.entries)
    if "reward" not in terms or any(len(values) != size for values in terms.values()):
        raise ValueError(f'the reward {settings.method} must give "reward", and a value in each term for every answer')
    rewards = terms.pop("reward")
    if limit := settings.overlong_after:
        terms["overlong"] = [min(limit - entry.tokens, 0) / settings.overlong_scale for entry in evidence.entries]
        rewards = [reward + penalty for reward, penalty in zip(rewards, terms["overlong"], strict=True)]
    return Score(
        wins=count_wins(size, evidence.matches),
        tournament=terms.pop("tournament", [0.0] * size),
        format=_formats(evidence.entries),
        terms=terms,
        rewards=rewards,
        advantages=advantages(rewards, divide_by_std=settings.divide_by_std),
        hard_fallback=settings.verdicts == "soft" and not has_probabilities(judged(evidence.matches)),
    )
