"""Intervals over seeds and questions, of which both are samples.

A table has a row for each seed and a column for each question. A mean's variance is the seeds' part, plus what the
questions add beyond the noise that the seeds' part already holds: the two-way random-effects model. Intervals are
Student's, with Satterthwaite's degrees of freedom. A bootstrap over three seeds would be far too narrow.
"""

import math
from collections.abc import Sequence

import numpy
from numpy.typing import NDArray
from scipy.special import stdtrit

from tgrpo.core.intervals import Interval

Table = NDArray[numpy.float64]


def _noise(table: Table) -> float:
    """Returns the variance that neither the seed nor the question explains, as it stands in the table's mean."""
    seeds, questions = table.shape
    rest = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    return float((rest**2).sum() / ((seeds - 1) * (questions - 1)) / table.size)


def _interval(by_question: Table, tables: Sequence[Table], level: float) -> Interval:
    parts = [(float(table.mean(1).var(ddof=1)) / len(table), len(table) - 1) for table in tables]
    if (questions := len(by_question)) > 1:
        shared = float(by_question.var(ddof=1)) / questions - (noise := sum(map(_noise, tables)))
        least = max(
            noise - sum(part for part, _ in parts), 0
        )  # seeds may agree by chance, but the noise is still there
        parts.append((max(shared, least), questions - 1))
    mean, variance = float(by_question.mean()), sum(part for part, _ in parts)
    if variance < 1e-24:
        return Interval(mean=mean, low=mean, high=mean)
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    reach = float(stdtrit(freedom, (1 + level) / 2)) * math.sqrt(variance)
    return Interval(mean=mean, low=mean - reach, high=mean + reach)


def mean_over_seeds(table: Table) -> Interval:
    """Returns the 95% interval of a table's mean. It needs two seeds."""
    return _interval(table.mean(0), [table], 0.95)


def gain_over_seeds(a: Table, b: Table, level: float = 0.95) -> Interval:
    """Returns the interval of B's mean less A's, on the same questions. Seeds are taken as independent."""
    return _interval(b.mean(0) - a.mean(0), [a, b], level)
