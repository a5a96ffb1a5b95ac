"""How a group's ranking moves when it is judged again."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from tgrpo.core.schema import Record
from tgrpo.rewards.scoring import advantages

Rewards = Sequence[float | None]
_DIGITS = 9  # rewards that agree so far are tied


class Movement(Record):
    """The difference between two rankings of one group."""

    moved: float  # the share of pairs that changed order; one that became tied, or untied, counts half
    has_new_best: bool  # none of the answers that were best is still so
    flipped: int  # answers that training would now push the other way
    gained_signal: bool
    lost_signal: bool


class Movements(Record):
    """The same, over many groups."""

    groups: int
    unchanged: int
    moved: float
    new_best: int
    flipped: int
    answers: int
    gained_signal: int
    lost_signal: int

    def describe(self) -> list[str]:
        if self.unchanged == self.groups:
            return [f"All {self.groups:,} groups are ranked as they were."]
        return [
            f"{self.groups - self.unchanged:,} of {self.groups:,} groups are ranked otherwise, and {self.new_best:,} "
            f"have another best answer. Over all groups, {self.moved:.1%} of pairs changed order.",
            f"{self.flipped:,} of {self.answers:,} answers would be trained in the opposite direction. "
            f"{self.gained_signal:,} groups gained a signal, and {self.lost_signal:,} lost it.",
        ]


def _order(first: float, second: float) -> int:
    return (first > second) - (first < second)


def movement(before: Rewards, after: Rewards) -> Movement:
    """Compares the answers that have a reward both times. `moved` is Kendall's distance, from 0 to 1."""
    known = [(old, new) for old, new in zip(before, after, strict=True) if old is not None and new is not None]
    old, new = ([round(pair[side], _DIGITS) for pair in known] for side in (0, 1))
    pairs = combinations(range(len(known)), 2)
    changes = [abs(_order(old[a], old[b]) - _order(new[a], new[b])) / 2 for a, b in pairs]
    old_pull, new_pull = advantages(old), advantages(new)
    return Movement(
        moved=fmean(changes or [0]),
        has_new_best=bool(known) and (max(old), max(new)) not in zip(old, new, strict=True),
        flipped=sum(one * other < 0 for one, other in zip(old_pull, new_pull, strict=True)),
        gained_signal=any(new_pull) and not any(old_pull),
        lost_signal=any(old_pull) and not any(new_pull),
    )


def in_all(movements: Sequence[Movement], group_size: int) -> Movements:
    return Movements(
        groups=len(movements),
        unchanged=sum(not each.moved for each in movements),
        moved=fmean([each.moved for each in movements] or [0]),
        new_best=sum(each.has_new_best for each in movements),
        flipped=sum(each.flipped for each in movements),
        answers=len(movements) * group_size,
        gained_signal=sum(each.gained_signal for each in movements),
        lost_signal=sum(each.lost_signal for each in movements),
    )
