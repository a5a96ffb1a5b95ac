"""Seeded bootstrap intervals."""

from collections.abc import Sequence

import numpy

from tgrpo.schema import Record

_RESAMPLES = 4000


class Interval(Record):
    """A mean, and the bounds of its confidence interval."""

    mean: float
    low: float
    high: float

    def excludes(self, value: float) -> bool:
        return not self.low <= value <= self.high


def ratio_interval(totals: Sequence[float], counts: Sequence[float], level: float = 0.95) -> Interval:
    """Returns the interval of sum(totals) / sum(counts). Pairs are resampled, for outcomes that come in clusters."""
    pairs, draws = numpy.array([totals, counts], dtype=float), numpy.random.default_rng(0)
    sums = numpy.array([pairs[:, draws.integers(len(totals), size=len(totals))].sum(1) for _ in range(_RESAMPLES)])
    low, high = numpy.quantile(sums[:, 0] / sums[:, 1], [(1 - level) / 2, (1 + level) / 2])
    return Interval(mean=sum(totals) / sum(counts), low=low, high=high)


def mean_interval(values: Sequence[float]) -> Interval:
    return ratio_interval(values, [1] * len(values))


def bootstrap_error(values: Sequence[float]) -> float:
    return float(numpy.random.default_rng(0).choice(values, (1000, len(values))).mean(1).std(ddof=1))
