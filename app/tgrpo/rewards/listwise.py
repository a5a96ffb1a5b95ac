"""Listwise judging: the orders in which a group is shown, and from its lists' scores to a strength for each answer."""

import math
import random
from collections.abc import Sequence
from itertools import combinations

import numpy

from tgrpo.core.records import Listing, Match, NoSignal, Verdict
from tgrpo.rewards.signal import distinct, why_no_signal

TOP_SCORE = 10
_SMALLEST_GAP = 0.05  # in points, between the best and the worst


def orders(entrants: int, repeats: int, draws: random.Random) -> list[list[int]]:
    """Returns an order for each repeat. Each is followed by its reverse, and then another answer takes the lead."""
    seats, turns = draws.sample(range(entrants), entrants), math.ceil(min(repeats, entrants) / 2)
    shifts = (turn * entrants // turns for turn in range(turns))
    rotations = (seats[shift:] + seats[:shift] for shift in shifts)
    return [order for rotated in rotations for order in (rotated, rotated[::-1])][: min(repeats, entrants)]


def overlapping_lists(order: Sequence[int], sizes: Sequence[int], room: int) -> list[list[int]]:
    """Splits an order into lists that fit in `room`, where any two answers must.

    Each list repeats the end of the one before, which puts all their scores on one scale.
    """
    lists: list[list[int]] = [[]]
    for entrant in order:
        if sum(sizes[other] for other in [*lists[-1], entrant]) > room:
            two_fit = len(lists[-1]) > 3 and sum(sizes[other] for other in [*lists[-1][-2:], entrant]) <= room
            lists.append(lists[-1][-2 if two_fit else -1 :])
        lists[-1].append(entrant)
    return lists


def listed_strengths(answers: Sequence[str], lists: Sequence[Listing]) -> list[float]:
    """Returns a strength for each distinct answer, or all zeros if the judge did not tell them apart.

    It fits: score = the answer's strength + the list's level + a liking for the first place, for early places and
    for the last place. A liking is fitted only where the orders can tell it from strength.
    """
    entrants = distinct(answers)
    if not lists or (_places_explain(lists) and not _answers_explain(lists)):
        return [0.0] * len(entrants)
    cells = [(number, place, each) for number, each in enumerate(lists) for place in range(len(each.slots))]
    design = numpy.zeros((len(cells), len(entrants) + len(lists)))
    for row, (number, place, each) in enumerate(cells):
        design[row, [entrants.index(answers[each.slots[place]]), len(entrants) + number]] = 1
    places = numpy.array([place / (len(each.slots) - 1) for _, place, each in cells])
    for liking in (places == 0, places, places == 1):
        widened = numpy.column_stack([design, liking])
        design = widened if numpy.linalg.matrix_rank(widened) > numpy.linalg.matrix_rank(design) else design
    scores = [each.verdict.scores[place] for _, place, each in cells]
    strengths = numpy.linalg.lstsq(design, scores, rcond=None)[0][: len(entrants)]
    centred: list[float] = (strengths - strengths.mean()).round(9).tolist()
    return centred if numpy.ptp(strengths) >= _SMALLEST_GAP else [0.0] * len(entrants)


def _is_consistent(rows: Sequence[Sequence[tuple[int, float]]]) -> bool:
    """Returns whether any two things compare alike in every row of things and their scores that holds both."""
    pairs = (pair for row in rows for pair in combinations(sorted(row), 2))
    outcomes = {((a, b), (one > two) - (one < two)) for (a, one), (b, two) in pairs}
    return len(outcomes) == len(dict(outcomes))


def _places_explain(lists: Sequence[Listing]) -> bool:
    """Returns whether every list ranks its places alike, counted from the start or from the end."""
    return any(_is_consistent([list(enumerate(each.verdict.scores[::way])) for each in lists]) for way in (1, -1))


def _answers_explain(lists: Sequence[Listing]) -> bool:
    return _is_consistent([list(zip(each.slots, each.verdict.scores, strict=True)) for each in lists])


def may_follow_position(lists: Sequence[Listing]) -> bool:
    """Returns whether the scores fit both a true ranking and a judge that picks a position. Another order tells."""
    return _favours_a_place(lists) and _places_explain(lists) and _answers_explain(lists)


def why_lists_have_no_signal(answers: Sequence[str], lists: Sequence[Listing]) -> NoSignal:
    if any(listed_strengths(answers, lists)):
        return ""
    cause = why_no_signal(answers, ())
    return "one_position" if cause == "ties" and _favours_a_place(lists) else cause


def _favours_a_place(lists: Sequence[Listing]) -> bool:
    return any(len(set(each.verdict.scores)) > 1 for each in lists)


def implied_matches(lists: Sequence[Listing]) -> list[Match]:
    """Returns what each list says of each pair in it, with the answer that stood earlier as the first."""
    return [
        Match(first=first, second=second, verdict=Verdict(winner=None if one == two else int(two > one)))
        for each in lists
        for (first, one), (second, two) in combinations(zip(each.slots, each.verdict.scores, strict=True), 2)
    ]
