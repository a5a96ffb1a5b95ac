"""Rewards from grading each answer against the rubrics, and TournO's mixture of those with a tournament's."""

import math
import statistics
from collections.abc import Sequence

from tgrpo.core.records import Evidence, Grade, Rubric, Score
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.base import Method, Terms, and_format, with_format
from tgrpo.rewards.tournament import pairwise_terms


def on_tourno_scale(points_earned: float, points: Sequence[float]) -> float:
    """Scales points from 0, for every fault and no merit, to 1 for the reverse. This is not HealthBench's own scale."""
    best, worst = sum(p for p in points if p > 0), sum(p for p in points if p < 0)
    return min(max((points_earned - worst) / max(1e-4, best - worst), 0.0), 1.0)


def pointwise_reward(rubrics: Sequence[Rubric], grade: Grade | None) -> float:
    """Returns an answer's weighted rubric score. A blank answer has no grade, and gets 0."""
    if grade is None:
        return 0.0
    earned = sum(rubric.weight * score for rubric, score in zip(rubrics, grade.scores, strict=True))
    return on_tourno_scale(earned, [rubric.weight for rubric in rubrics])


def _pairwise_share(pointwise: Sequence[float], alpha: float) -> float:
    return math.exp(-alpha * statistics.fmean(pointwise))


def mixture(pointwise: Sequence[float], pairwise: Sequence[float], alpha: float) -> list[float]:
    """Returns TournO's sum of the two rewards. The pairwise term fades as the group's pointwise scores rise."""
    share = _pairwise_share(pointwise, alpha)
    return [point + share * pair for point, pair in zip(pointwise, pairwise, strict=True)]


def _pointwise_terms(settings: RewardSettings, evidence: Evidence) -> Terms:
    points = [pointwise_reward(evidence.question.rubrics, grade) for grade in evidence.grades]
    return {"pointwise": points} | with_format(settings, evidence, points)


def _mixture_terms(settings: RewardSettings, evidence: Evidence) -> Terms:
    terms = pairwise_terms(settings, evidence) | _pointwise_terms(settings, evidence)
    return terms | with_format(settings, evidence, mixture(terms["pointwise"], terms["tournament"], settings.alpha))


def _mixture_weights(settings: RewardSettings, score: Score) -> dict[str, float]:
    share = _pairwise_share([point or 0 for point in score.terms["pointwise"]], settings.alpha)
    return {"pointwise": 1, "tournament": share, "format": settings.format_weight}


POINTWISE = Method(_pointwise_terms, grades_answers=True, weights=and_format("pointwise"))
MIXTURE = Method(_mixture_terms, plays_matches=True, grades_answers=True, weights=_mixture_weights)
