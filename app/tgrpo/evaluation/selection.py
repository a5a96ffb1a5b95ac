"""Choosing a checkpoint on validation scores, then testing only that one."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tgrpo.core.errors import Stopped
from tgrpo.core.intervals import bootstrap_error
from tgrpo.core.schema import Record


@dataclass(frozen=True)
class Graded:
    """One answer's rubric score."""

    score: float | None  # None where the grading failed
    is_blank: bool = False


class Mean(Record):
    """A checkpoint's mean score under one judge."""

    mean: float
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


def means_by_step(graded: Mapping[int, Sequence[Graded]]) -> dict[int, Mean]:
    """Returns each step's mean over the questions that were graded at every step, so that a failure favours none."""
    rows = [row for row in zip(*graded.values(), strict=True) if all(one.score is not None for one in row)]
    if not rows:
        raise Stopped("No question could be graded at every step. Check the judge with `tgrpo doctor`.")
    missing = len(next(iter(graded.values()))) - len(rows)

    def mean(column: Sequence[Graded]) -> Mean:
        scores, blank = [one.score or 0.0 for one in column], sum(one.is_blank for one in column)
        return Mean(
            mean=statistics.fmean(scores),
            error=bootstrap_error(scores),
            questions=len(rows),
            missing=missing,
            blank=blank,
        )

    return dict(zip(graded, map(mean, zip(*rows, strict=True)), strict=True))


def best_step(validation: Mapping[str, Mapping[int, Mean]]) -> int:
    """Returns the step with the highest mean over the judges, and the earliest among equals."""
    steps = sorted(next(iter(validation.values())))
    return max(steps, key=lambda step: statistics.fmean(by_step[step].mean for by_step in validation.values()))
