"""Confidence intervals. Bootstraps are seeded, so the same data always gives the same bounds."""

from collections.abc import Sequence

import numpy

from tgrpo.core.schema import Record

_RESAMPLES = 4000
_Z = 1.959964  # the normal quantile of a 95% interval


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


def never_certain(interval: Interval, samples: int) -> Interval:
    """Widens the interval of a share whose samples were all the same, by as many others as could have been missed."""
    if interval.high - interval.low > 1e-9 or not 0 <= interval.mean <= 1:
        return interval
    missed, mean = 1 - 0.025 ** (1 / samples), interval.mean
    return Interval(mean=mean, low=mean - missed * mean, high=mean + missed * (1 - mean))


def share_interval(values: Sequence[float]) -> Interval:
    """Returns a mean's interval, which for a share keeps some width even if all values are the same."""
    return never_certain(mean_interval(values), len(values))


def score_interval(values: Sequence[float]) -> Interval:
    """Returns a mean's 95% interval. Scores of 0 or 1 get Wilson's, which stays wide when all are the same."""
    if not set(values) <= {0, 1}:
        return share_interval(values)
    share, weight = sum(values) / len(values), _Z**2 / len(values)
    centre, reach = share + weight / 2, (weight * share * (1 - share) + weight**2 / 4) ** 0.5
    low, high = ((centre + side * reach) / (1 + weight) for side in (-1, 1))
    return Interval(mean=share, low=min(max(low, 0), share), high=max(min(high, 1), share))


def bootstrap_error(values: Sequence[float]) -> float:
    return float(numpy.random.default_rng(0).choice(values, (1000, len(values))).mean(1).std(ddof=1))
