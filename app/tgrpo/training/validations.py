"""The win rate of a checkpoint's answers against those of the run's starting weights."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tgrpo.core.intervals import share_interval
from tgrpo.core.records import Support
from tgrpo.core.schema import Record
from tgrpo.rewards.support import support_metrics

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


class AnswerPair(Record):
    """One question's answer from the starting weights, and from a checkpoint."""

    query: str
    before: str
    after: str
    share: float | None  # of the matches, won by the newer answer; None if they could not be judged

    @property
    def outcome(self) -> str:
        return "" if self.share is None else "tied" if self.share == 0.5 else "won" if self.share > 0.5 else "lost"


class ValidatedAnswers(Record):
    """The answers of the latest validated step, for the report."""

    step: int = 0
    rows: tuple[AnswerPair, ...] = ()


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
