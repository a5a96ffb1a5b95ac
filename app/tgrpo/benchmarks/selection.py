"""Choosing a checkpoint on validation scores, then testing only that one."""

import statistics
from collections.abc import Mapping, Sequence

from tgrpo.errors import Stopped
from tgrpo.intervals import bootstrap_error
from tgrpo.records import Record

Scores = Sequence[float | None]  # one for each question; None where the grading failed


class Mean(Record):
    mean: float
    error: float  # the standard deviation of 1,000 bootstrap means
    questions: int
    missing: int


class Selection(Record):
    format_version: int = 1
    run: str
    validation: dict[str, dict[int, Mean]]  # by judge and step
    chosen_step: int
    test: dict[str, Mean]  # by judge


def means_by_step(scores: Mapping[int, Scores]) -> dict[int, Mean]:
    """Over the questions that were graded at every step, so that a failure cannot favour one."""
    rows = [row for row in zip(*scores.values(), strict=True) if None not in row]
    if not rows:
        raise Stopped("No question could be graded at every step. Check the judge with `tgrpo doctor`.")
    missing = len(next(iter(scores.values()))) - len(rows)
    return {
        step: Mean(mean=statistics.fmean(column), error=bootstrap_error(column), questions=len(rows), missing=missing)
        for step, column in zip(scores, zip(*rows, strict=True), strict=True)
    }


def best_step(validation: Mapping[str, Mapping[int, Mean]]) -> int:
    """The highest mean over the judges; the earliest, among equals."""
    steps = sorted(next(iter(validation.values())))
    return max(steps, key=lambda step: statistics.fmean(by_step[step].mean for by_step in validation.values()))
