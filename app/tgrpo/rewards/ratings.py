"""From matches to a rating for each entrant: wins, Elo, or strengths fitted with a term for position bias."""

from collections.abc import Sequence
from typing import Any

import numpy

from tgrpo.core.records import Match

_ELO_STEP = 32
_SUREST = 0.995  # probabilities are rounded, and judges are overconfident
_FALSE_SIGNAL_RATE = 1e-5
_SMALLEST_GAP = 0.1  # in log odds: between the best and the worst, a 52.5% chance


def _first_share(match: Match) -> float:
    return 0.5 if match.verdict.winner is None else 1.0 - match.verdict.winner


def count_wins(entrants: int, matches: Sequence[Match]) -> list[float]:
    wins = [0.0] * entrants
    for match in matches:
        wins[match.first] += _first_share(match)
        wins[match.second] += 1 - _first_share(match)
    return wins


def elo_expectation(ratings: Sequence[float], first: int, second: int) -> float:
    return float(1 / (1 + 10 ** ((ratings[second] - ratings[first]) / 400)))


def elo_ratings(entrants: int, matches: Sequence[Match]) -> list[float]:
    ratings = [0.0] * entrants
    for match in matches:
        change = _ELO_STEP * (_first_share(match) - elo_expectation(ratings, match.first, match.second))
        ratings[match.first] += change
        ratings[match.second] -= change
    return ratings


def has_probabilities(matches: Sequence[Match]) -> bool:
    return all(match.verdict.p_first is not None for match in matches)


def fitted_strengths(entrants: int, matches: Sequence[Match], *, soft: bool) -> list[float]:
    """Fits the model: log odds that the first wins = its strength - the second's + the judge's position bias.

    The bias is not penalised, so whatever position alone can explain is never taken for strength.
    All strengths are 0 if the entrants cannot be told apart.
    """
    if not matches:
        return [0.0] * entrants
    design = numpy.zeros((len(matches), entrants + 1))
    for row, match in enumerate(matches):
        design[row, [match.first, match.second, entrants]] = 1, -1, 1
    shares = [_first_share(match) for match in matches]
    one_position = len(set(shares)) == 1  # position explains every verdict
    if soft and has_probabilities(matches):
        chances = numpy.array([match.verdict.p_first for match in matches])
        strengths = _least_squares(design, chances, needs_proof=one_position)
    else:
        strengths = numpy.zeros(entrants) if one_position else _bradley_terry(design, numpy.array(shares))
    return strengths.round(9).tolist() if numpy.ptp(strengths) >= _SMALLEST_GAP else [0.0] * entrants


def _penalty(design: Any, on_strengths: float) -> Any:
    return numpy.diag([on_strengths] * (design.shape[1] - 1) + [1e-9])


def _least_squares(design: Any, chances: Any, *, needs_proof: bool) -> Any:
    """Fits strengths to log odds. If one position always won, they need proof: they must stand far above noise."""
    chances = chances.clip(1 - _SUREST, _SUREST)
    odds = numpy.log(chances / (1 - chances))
    fit = numpy.linalg.solve(design.T @ design + _penalty(design, 0.2), design.T @ odds)
    # An F test: strengths that explain no more than as many terms of pure noise would are not believed.
    unexplained = numpy.sum((odds - design @ fit) ** 2)
    explained, rank = numpy.sum((odds - odds.mean()) ** 2) - unexplained, numpy.linalg.matrix_rank(design)
    spare = len(odds) - rank
    if needs_proof:
        from scipy.special import fdtri  # slow to import, and seldom needed

        if spare < 3 or rank < 2:
            return numpy.zeros(len(fit) - 1)
        critical = fdtri(rank - 1, spare, 1 - _FALSE_SIGNAL_RATE)
        return fit[:-1] * (explained * spare > max(unexplained, 1e-9) * (rank - 1) * critical)
    return fit[:-1] * (spare < 3 or explained * spare > unexplained * (rank - 1))


def _bradley_terry(design: Any, shares: Any) -> Any:
    """Fits strengths to wins by Newton's method. The prior keeps an unbeaten entrant's strength finite."""
    fit, penalty = numpy.zeros(design.shape[1]), _penalty(design, 0.5)
    for _ in range(25):
        chances = 1 / (1 + numpy.exp(-design @ fit))
        curvature = design.T @ (design * (chances * (1 - chances))[:, None]) + penalty
        fit += numpy.linalg.solve(curvature, design.T @ (shares - chances) - penalty @ fit).clip(-2, 2)
    return fit[:-1]
