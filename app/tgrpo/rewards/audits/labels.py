"""A user's own labels on groups of answers: scores, votes on pairs, or the name of the better answer."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.records import Verdict
from tgrpo.core.values import number_from
from tgrpo.data.rows import Row
from tgrpo.data.tables import as_stored, column_name
from tgrpo.data.values import unquoted
from tgrpo.rewards.given_groups import number_in

MAX_LABELLED = 16  # answers in a group, since every pair is judged in both orders
_SCORES, _VOTES = ("scores", "ratings", "labels"), ("preferences", "votes", "human")
_WINNER, _VERDICTS = ("winner", "preferred", "better", "best", "preference", "label"), ("verdicts", "judge")
LABEL_COLUMNS = (*_SCORES, *_VOTES, *_WINNER)
_NUMBERED_SCORE = re.compile(r"(?:score|rating)_?(\d\d?|_[a-z])")
_NAMED_ANSWER = re.compile(r"(?:(?:answer|response|model|completion|candidate|output)[ _]?)?(\d{1,2}|[a-p])(?:\.0)?")
_NO_LABEL = re.compile(r"#?n[/.]?a\.?|nan|null|none|not applicable|[-–—?]*", re.IGNORECASE)
_WINNERS = {1: 0, 2: 1, 3: None}  # by the third number of a vote; -1 is no vote


@dataclass(frozen=True)
class Labels:
    """What a row says of its answers, before their number is known."""

    where: str
    columns: dict[str, Any]
    is_preference_pair: bool

    def scores(self, size: int) -> list[float | None]:
        """Returns a score for each answer, or None where it has no label. Votes give its share of wins."""
        if size > MAX_LABELLED:
            raise InputError(f"{self.where}: a labelled group may have up to {MAX_LABELLED} answers, not {size}.")
        if self.is_preference_pair:
            return [1, 0]
        if name := self._first_of(_VOTES):
            return _shares_won(size, self._votes(name, size))
        if name := self._first_of(_SCORES):
            return self._numbers(name, unquoted(self.columns[name]), size)
        if numbered := {number_in(name): v for name, v in self.columns.items() if _NUMBERED_SCORE.fullmatch(name)}:
            first = min(*numbered, 1)
            last = max([first + size - 1, *(place for place, cell in numbered.items() if cell is not None)])
            return self._numbers("score 1, score 2, ...", list(map(numbered.get, range(first, last + 1))), size)
        return self._winner(name, size) if (name := self._first_of(_WINNER)) else [None] * size

    def verdicts(self, size: int) -> dict[tuple[int, int], Verdict] | None:
        """Returns the verdicts that a judge gave elsewhere, by the slots that it was shown, if the row has any."""
        name = self._first_of(_VERDICTS)
        return dict(self._votes(name, size)) if name and isinstance(unquoted(self.columns[name]), list) else None

    def _first_of(self, names: Sequence[str]) -> str | None:
        return next((name for name in names if self.columns.get(name) is not None), None)

    def _numbers(self, name: str, cells: object, size: int) -> list[float | None]:
        try:
            if isinstance(cells, list) and len(cells) == size:
                return [
                    None if cell is None else number_from(str(cell).replace(",", ".")) for cell in map(_label, cells)
                ]
        except ValueError:
            pass
        raise InputError(f'{self.where}: "{name}" must give a number for each of the {size} answers.')

    def _votes(self, name: str, size: int) -> list[tuple[tuple[int, int], Verdict]]:
        listed = unquoted(self.columns[name])
        if not isinstance(listed, list) or not all(_is_a_vote(vote, size) for vote in listed):
            raise InputError(
                f'{self.where}: "{name}" must be a list of [first, second, outcome]. '
                f"Answers count from 0 to {size - 1}, "
                "and the outcome is 1 if the first is better, 2 if the second is, or 3 for a tie."
            )
        return [
            ((int(a), int(b)), Verdict(winner=_WINNERS[outcome], p_first=chance[0] if chance else None))
            for a, b, outcome, *chance in listed
            if outcome != -1
        ]

    def _winner(self, name: str, size: int) -> list[float | None]:
        written = str(self.columns[name]).strip().lower()
        if written.startswith(("tie", "draw", "equal", "both", "neither")):
            return [0] * size
        if not (found := _NAMED_ANSWER.fullmatch(written)) or not 1 <= (place := number_in(found[1])) <= size:
            raise InputError(
                f'{self.where}: "{name}" must name the better answer as 1, 2, ... or A, B, ..., or say tie.'
            )
        return [float(slot + 1 == place) for slot in range(size)]


def _label(value: object) -> object:
    """Returns None for the words that people write in place of an empty cell."""
    return None if isinstance(value, str) and _NO_LABEL.fullmatch(value.strip()) else as_stored(value)


def _is_a_vote(vote: object, size: int) -> bool:
    if not isinstance(vote, list) or len(vote) not in (3, 4) or any(type(each) not in (int, float) for each in vote):
        return False
    a, b, outcome, *chance = vote
    return a != b and {a, b} <= set(range(size)) and outcome in (-1, *_WINNERS) and all(0 <= p <= 1 for p in chance)


def _shares_won(size: int, votes: Sequence[tuple[tuple[int, int], Verdict]]) -> list[float | None]:
    results: list[list[float]] = [[] for _ in range(size)]
    for pair, verdict in votes:
        for side, slot in enumerate(pair):
            results[slot].append(0.5 if verdict.winner is None else float(verdict.winner == side))
    return [statistics.fmean(each) if each else None for each in results]


def take_labels(row: Row) -> tuple[Row, Labels]:
    """Returns the row without its labels, so that no judge can see them, and the labels."""
    where, cells = row
    rest, taken = {}, {}
    for name, value in cells.items():
        if (plain := column_name(name)) in (*LABEL_COLUMNS, *_VERDICTS) or _NUMBERED_SCORE.fullmatch(plain):
            taken[plain] = _label(value)
        else:
            rest[name] = value
    return (where, rest), Labels(where, taken, {"chosen", "rejected"} <= rest.keys())
