"""From a group's matches to its rewards."""

from collections.abc import Sequence

from app.records import Entry, Match, Score, Verdict
from app.rewards.advantages import advantages


def walkover(first: int, second: int, answers: tuple[str, str]) -> Match | None:
    """The result of a match that needs no judge: a blank answer forfeits, and identical answers tie."""
    if answers[0] == answers[1]:
        return Match(first=first, second=second, verdict=Verdict(winner=None), decided_by="identical")
    if not all(answers):
        return Match(first=first, second=second, verdict=Verdict(winner=0 if answers[0] else 1), decided_by="forfeit")
    return None


def count_wins(entrants: int, matches: Sequence[Match]) -> list[float]:
    wins = [0.0] * entrants
    for match in matches:
        if match.winner is None:
            wins[match.first] += 0.5
            wins[match.second] += 0.5
        else:
            wins[match.winner] += 1
    return wins


def min_max(values: Sequence[float]) -> list[float]:
    low, high = min(values), max(values)
    return [(value - low) / (high - low) if high > low else 0.5 for value in values]


def score_group(entries: Sequence[Entry], matches: Sequence[Match], format_weight: float) -> Score:
    wins = count_wins(len(entries), matches)
    tournament = [scaled if entry.answer else 0.0 for entry, scaled in zip(entries, min_max(wins), strict=True)]
    formats = [float(entry.format == "ok") for entry in entries]
    rewards = [won + format_weight * formed for won, formed in zip(tournament, formats, strict=True)]
    return Score(wins=wins, tournament=tournament, format=formats, rewards=rewards, advantages=advantages(rewards))
