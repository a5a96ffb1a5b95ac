"""Whether one system's RACE scores beat another's, and why."""

import statistics
from collections.abc import Sequence

from tgrpo.benchmarks.deep_research.race import DIMENSIONS, OVERALL, RaceResult
from tgrpo.errors import InputError
from tgrpo.intervals import Interval, mean_interval
from tgrpo.schema import Record


class Difference(Record):
    """In points out of 100. `answered_more_often` and `answered_better` add up to `gain`."""

    a: float
    b: float
    gain: Interval
    answered_more_often: Interval  # from tasks that only one of the two answered
    answered_better: Interval  # from tasks that both answered


class Comparison(Record):
    """Two systems' RACE scores on the same tasks."""

    tasks: int
    left_out: int  # scored on one side only
    both_answered: int
    blank: tuple[int, int]
    judges: tuple[str, ...]
    differences: dict[str, Difference]


def compare(a: Sequence[RaceResult], b: Sequence[RaceResult]) -> Comparison:
    """Compares two sets of results, paired on id, over the tasks that have a score on both sides."""
    first, second = ({str(r.id): r for r in side if r.status != "missing"} for side in (a, b))
    pairs = [(first[task], second[task]) for task in sorted(first.keys() & second.keys())]
    if len(pairs) < 2:
        raise InputError(f"The two have {len(pairs)} scored tasks in common, and a comparison needs at least 2.")
    both = [one.status == two.status == "scored" for one, two in pairs]

    def difference(name: str) -> Difference:
        gains = [100 * (two.scores[name] - one.scores[name]) for one, two in pairs]
        return Difference(
            a=100 * statistics.fmean(one.scores[name] for one, _ in pairs),
            b=100 * statistics.fmean(two.scores[name] for _, two in pairs),
            gain=mean_interval(gains),
            answered_more_often=mean_interval(
                [0 if shared else gain for gain, shared in zip(gains, both, strict=True)]
            ),
            answered_better=mean_interval([gain if shared else 0 for gain, shared in zip(gains, both, strict=True)]),
        )

    return Comparison(
        tasks=len(pairs),
        left_out=len({str(result.id) for result in (*a, *b)}) - len(pairs),
        both_answered=sum(both),
        blank=[sum(pair[side].status == "blank" for pair in pairs) for side in (0, 1)],
        judges=sorted({result.judge for pair in pairs for result in pair} - {""}),
        differences={name: difference(name) for name in (OVERALL, *DIMENSIONS)},
    )


def conclusion(comparison: Comparison) -> str:
    overall = comparison.differences[OVERALL]
    if not overall.gain.excludes(0):
        return "No difference is shown: the interval includes 0."
    headline = f"B scores {'higher' if overall.gain.mean > 0 else 'lower'} than A"
    if abs(overall.answered_more_often.mean) > abs(overall.answered_better.mean):
        return f"{headline}, mostly because of how often each answers at all."
    return f"{headline}, mostly on tasks that both answered."
