"""Choosing a checkpoint on validation scores, then testing only that one."""

import statistics
from collections.abc import Mapping, Sequence

from tgrpo.core.errors import Stopped
from tgrpo.core.intervals import bootstrap_error, score_interval
from tgrpo.core.schema import Record
from tgrpo.evaluation.base import ScoreRow
from tgrpo.evaluation.variants import Measure


class Mean(Record):
    """A checkpoint's mean score under one judge."""

    mean: float
    low: float  # of its 95% interval
    high: float
    error: float  # the standard deviation of 1,000 bootstrap means
    questions: int
    missing: int
    blank: int = 0  # of the questions: those that got no answer, and so score 0


class Selection(Record):
    """The checkpoint chosen for a run, with its validation and test scores."""

    format_version: int = 1
    run: str
    validation: dict[str, dict[int, Mean]]  # by judge and step
    chosen_step: int
    test: dict[str, Mean]  # by judge
    test_at_start: dict[str, Mean]  # of the weights that the run began with
    test_folders: dict[str, str]  # by judge: the evaluation that `eval compare` takes


def means_by_step(graded: Mapping[int, Sequence[ScoreRow]]) -> dict[int, Mean]:
    """Returns each step's mean over the questions that were graded at every step, so that a failure favours none."""
    rows = [row for row in zip(*graded.values(), strict=True) if all(one["status"] != "missing" for one in row)]
    if not rows:
        raise Stopped("No question could be graded at every step. Check the judge with `tgrpo doctor`.")
    missing = len(next(iter(graded.values()))) - len(rows)

    def mean(column: Sequence[ScoreRow]) -> Mean:
        scores, blank = [one["score"] for one in column], sum(one["status"] == "blank" for one in column)
        counts = {"questions": len(rows), "missing": missing, "blank": blank}
        return Mean(**score_interval(scores).model_dump(), error=bootstrap_error(scores), **counts)

    return dict(zip(graded, map(mean, zip(*rows, strict=True)), strict=True))


def best_step(validation: Mapping[str, Mapping[int, Mean]]) -> int:
    """Returns the step with the highest mean over the judges, and the earliest among equals."""
    steps = sorted(next(iter(validation.values())))
    return max(steps, key=lambda step: statistics.fmean(by_step[step].mean for by_step in validation.values()))


def measure_of(graded: Mapping[int, Sequence[ScoreRow]], chosen: int) -> Measure:
    def scores(step: int) -> dict[str, float]:
        return {str(row["id"]): row["score"] for row in graded[step] if row["status"] != "missing"}

    curve = {step: found.mean for step, found in means_by_step(graded).items()}
    return Measure(scores(chosen), curve, scores(min(graded)))
