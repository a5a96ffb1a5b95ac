"""Whether a group's verdicts say anything about its answers, so that chance is never paid as merit."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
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


def picks_one_position(matches: Sequence[Match]) -> bool:
    return len({match.verdict.winner for match in decisive(matches)}) == 1


def follows_position(answers: Sequence[str], matches: Sequence[Match]) -> bool:
    """Returns whether the judge always picked one position, although no ranking of the answers could explain that."""
    if not picks_one_position(matches):
        return False
    order = TopologicalSorter[str]()
    for match in decisive(matches):
        order.add(answers[match.first], answers[match.second])
    try:
        order.prepare()
    except CycleError:
        return True
    return False


def why_no_signal(answers: Sequence[str], matches: Sequence[Match]) -> NoSignal:
    """Returns why a tournament cannot tell its real answers apart, or "" if it can."""
    if len(distinct(answers)) < 2:
        return "identical" if any(answers) else "blank"
    if not decisive(matches):
        return "ties"
    return "one_position" if follows_position(answers, matches) else ""


def equals_among(answers: Sequence[str], matches: Sequence[Match]) -> list[Hashable]:
    """Returns a label for each answer. Copies share one, and so do answers that only ever tied with each other."""
    labels = {answer: answer for answer in answers}
    for match in judged(matches):
        if match.winner is None:
            one, other = labels[answers[match.first]], labels[answers[match.second]]
            labels = {answer: one if label == other else label for answer, label in labels.items()}
    pairs = ((labels[answers[match.first]], labels[answers[match.second]]) for match in decisive(matches))
    told_apart = {one for one, other in pairs if one == other}
    return [answer if labels[answer] in told_apart else labels[answer] for answer in answers]


def shared(ratings: Sequence[float], labels: Sequence[Hashable]) -> list[float]:
    """Returns, for each entrant, the mean rating of all that have its label."""
    members = defaultdict(list)
    for label, rating in zip(labels, ratings, strict=True):
        members[label].append(rating)
    return [round(statistics.fmean(members[label]), 9) for label in labels]
