"""The win rate of a checkpoint's answers against those of the run's starting weights."""

import sqlite3
import statistics
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from tgrpo.core.intervals import share_interval
from tgrpo.core.records import Support
from tgrpo.core.schema import Record
from tgrpo.rewards.support import support_metrics
from tgrpo.runtime.journal import Journal

WIN_RATE, TRAINED_ON = "validation/win_rate", "validation/trained_on"


@dataclass(frozen=True)
class Duel:
    """The outcome of one question, between a checkpoint's answer and the starting weights'."""

    share: float  # of the matches in both orders, won by the newer answer
    answered: bool
    both_answered: bool
    support: Support | None = None  # of the newer answer


class Validations(Record):
    """A run's validation metrics by step."""

    questions: str = ""  # a digest: results on other questions cannot be compared
    steps: dict[int, dict[str, float]] = {}

    @property
    def best(self) -> int | None:
        """The earliest step with the highest win rate."""
        return max(sorted(self.steps), key=lambda step: self.steps[step][WIN_RATE], default=None)


class Answered(Record):
    """One validation question, and a checkpoint's answer to it."""

    query: str
    answer: str
    share: float | None  # of its matches against the starting weights' answer; None if they could not be judged


_ANSWERS = TypeAdapter(list[Answered])


def write_answers(db: sqlite3.Connection, step: int, rows: list[Answered]) -> None:
    db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", (step, zlib.compress(_ANSWERS.dump_json(rows), 1)))


def steps_with_answers(journal: Journal) -> list[int]:
    return [step for (step,) in journal.rows("SELECT step FROM answers ORDER BY step")]


def read_answers(journal: Journal, step: int) -> list[Answered]:
    with journal.reading():
        rows = journal.rows("SELECT body FROM answers WHERE step = ?", step)
        return _ANSWERS.validate_json(zlib.decompress(rows[0][0])) if rows else []


def validation_metrics(duels: Sequence[Duel], asked: int) -> dict[str, float]:
    """Returns the win rate with its interval. `duels` leaves out the questions that could not be judged."""
    interval = share_interval([duel.share for duel in duels])
    metrics = {
        WIN_RATE: interval.mean,
        f"{WIN_RATE}_low": interval.low,
        f"{WIN_RATE}_high": interval.high,
        "validation/has_answer": statistics.fmean(duel.answered for duel in duels),
        "validation/questions": len(duels),
        "validation/missing": asked - len(duels),
        **support_metrics((duel.support for duel in duels), "validation"),
    }
    if both := [duel.share for duel in duels if duel.both_answered]:
        metrics[f"{WIN_RATE}_both_answered"] = statistics.fmean(both)
    return metrics


def describe(metrics: Mapping[str, float]) -> str:
    return f"{metrics[WIN_RATE]:.0%} ({metrics[f'{WIN_RATE}_low']:.0%} to {metrics[f'{WIN_RATE}_high']:.0%})"
