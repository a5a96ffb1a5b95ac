"""Whether a group's verdicts say anything about its answers, so that chance is never paid as merit."""

import statistics
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from tgrpo.core.records import Match, NoSignal


def distinct(answers: Sequence[str]) -> list[str]:
    """Returns each answer that is not blank, once."""
    return [answer for answer in dict.fromkeys(answers) if answer]


def judged(matches: Sequence[Match]) -> list[Match]:
    return [match for match in matches if match.decided_by == "judge"]


def decisive(matches: Sequence[Match]) -> list[Match]:
    """Returns the matches in which the judge picked a winner."""
    return [match for match in judged(matches) if match.winner is not None]


def _picks_one_position(matches: Sequence[Match]) -> bool:
    return len({match.verdict.winner for match in decisive(matches)}) == 1


def _has_cycle(answers: Sequence[str], matches: Sequence[Match]) -> bool:
    """Returns whether no ranking of the answers could explain that one position won every decisive match."""
    order = TopologicalSorter[str]()
    for match in decisive(matches):
        order.add(answers[match.first], answers[match.second])
    try:
        order.prepare()
    except CycleError:
        return True
    return False


def needs_rematch(answers: Sequence[str], matches: Sequence[Match]) -> bool:
    return _picks_one_position(matches) and not _has_cycle(answers, matches)


def why_no_signal(answers: Sequence[str], matches: Sequence[Match], rematch: Match | None = None) -> NoSignal:
    """Returns why a tournament cannot tell its real answers apart, or "" if it can."""
    matches = [*matches, rematch] if rematch else matches
    if len(distinct(answers)) < 2:
        return "identical" if any(answers) else "blank"
    if not decisive(matches):
        return "ties"
    return "one_position" if _picks_one_position(matches) and _has_cycle(answers, matches) else ""


def shared_by_equals(ratings: Sequence[float], answers: Sequence[str], matches: Sequence[Match]) -> list[float]:
    """Returns for each answer the mean rating of its equals: copies, and answers that only ever tied with it."""
    labels = {answer: answer for answer in answers}
    for match in judged(matches):
        if match.winner is None:
            one, other = labels[answers[match.first]], labels[answers[match.second]]
            labels = {answer: one if label == other else label for answer, label in labels.items()}
    pairs = ((labels[answers[match.first]], labels[answers[match.second]]) for match in decisive(matches))
    told_apart = {one for one, other in pairs if one == other}
    final = [answer if labels[answer] in told_apart else labels[answer] for answer in answers]
    rated = list(zip(final, ratings, strict=True))
    return [round(statistics.fmean(rating for other, rating in rated if other == label), 9) for label in final]
