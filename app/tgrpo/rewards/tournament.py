"""One group's tournament: playing it, and its reward from 0 to 1 for each answer."""

import random
from collections.abc import Awaitable, Callable, Sequence

from tgrpo.core.records import Evidence, Match, Verdict
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.base import Method, Terms, and_format, with_format
from tgrpo.rewards.listwise import listed_strengths
from tgrpo.rewards.ratings import count_wins, elo_ratings, fitted_strengths
from tgrpo.rewards.schedules import Play, play_schedule
from tgrpo.rewards.signal import decisive, distinct, judged, needs_rematch, shared_by_equals, why_no_signal


def walkover(first: int, second: int, answers: tuple[str, str]) -> Match | None:
    """Returns the result of a match that needs no judge: a blank answer forfeits, and identical answers tie."""
    if answers[0] == answers[1]:
        return Match(first=first, second=second, verdict=Verdict(winner=None), decided_by="identical")
    if not all(answers):
        return Match(first=first, second=second, verdict=Verdict(winner=0 if answers[0] else 1), decided_by="forfeit")
    return None


def _renumbered(match: Match, number: Callable[[int], int]) -> Match:
    return match.model_copy(update={"first": number(match.first), "second": number(match.second)})


async def play_tournament(
    settings: RewardSettings, size: int, answer: Callable[[int], Awaitable[str]], play: Play, seed: int
) -> list[Match]:
    """Plays a group's matches. `play` waits for its own two answers, so most schedules begin before all have come."""
    slots = list(range(size))
    if settings.is_fitted and settings.schedule != "round_robin":
        # A fit learns nothing from a blank or a copy, so the budget goes to the distinct answers.
        answers = [await answer(slot) for slot in slots]
        slots = [answers.index(text) for text in distinct(answers)]

    async def play_seats(first: int, second: int) -> Match:
        return _renumbered(await play(slots[first], slots[second]), slots.index)

    seated = await play_schedule(settings, len(slots), play_seats, random.Random(seed))
    matches = [_renumbered(match, slots.__getitem__) for match in seated]
    shown = {(await answer(match.first), await answer(match.second)): match for match in judged(matches)}
    if settings.is_fitted and len(shown) == 1:  # from one order alone, strength cannot be told from position bias
        (only,) = shown.values()
        repeated = settings.schedule != "round_robin" and len(matches) > 1
        matches = [*matches[: -1 if repeated else None], await play(only.second, only.first)]
    return matches


async def play_rematch(
    settings: RewardSettings, answers: Sequence[str], matches: Sequence[Match], play: Play
) -> Match | None:
    """Plays one match in the other order, if the verdicts fit both a true ranking and a judge that picks a position."""
    if settings.is_fitted or not needs_rematch(answers, matches):
        return None
    last = decisive(matches)[-1]
    return await play(last.second, last.first)


def min_max(values: Sequence[float], if_equal: float = 0.5) -> list[float]:
    low, high = min(values), max(values)
    return [(value - low) / (high - low) if high > low else if_equal for value in values]


def tournament_rewards(
    settings: RewardSettings, answers: Sequence[str], matches: Sequence[Match], rematch: Match | None = None
) -> list[float]:
    """Returns each answer's reward from 0 to 1. Answers that the judge did not tell apart get the same one."""
    if settings.is_fitted:
        return _fitted_rewards(answers, matches, soft=settings.verdicts == "soft")
    if why_no_signal(answers, matches, rematch):
        return [0.5 if all(answers) else float(bool(answer)) for answer in answers]
    ratings = (elo_ratings if settings.schedule == "elo" else count_wins)(len(answers), matches)
    ratings = shared_by_equals(ratings, answers, matches)
    return [scaled if answer else 0.0 for answer, scaled in zip(answers, min_max(ratings), strict=True)]


def _fitted_rewards(answers: Sequence[str], matches: Sequence[Match], *, soft: bool) -> list[float]:
    """Copies of an answer are one entrant."""
    entrants = {text: number for number, text in enumerate(distinct(answers))}
    between = {(entrants[answers[m.first]], entrants[answers[m.second]]): m.verdict for m in judged(matches)}
    merged = [Match(first=first, second=second, verdict=verdict) for (first, second), verdict in between.items()]
    return rewards_from_strengths(answers, fitted_strengths(len(entrants), merged, soft=soft))


def rewards_from_strengths(answers: Sequence[str], strengths: Sequence[float]) -> list[float]:
    """Scales the strengths of the distinct answers. Blanks get 0, and the worst real answer a place above them."""
    if not strengths:
        return [0.0] * len(answers)
    floor = 0 if all(answers) else 1 / len(strengths)
    scaled = dict(zip(distinct(answers), min_max(strengths, if_equal=1 if floor else 0.5), strict=True))
    return [floor + (1 - floor) * scaled[answer] if answer else 0.0 for answer in answers]


def pairwise_terms(settings: RewardSettings, evidence: Evidence) -> Terms:
    answers = [entry.entrant for entry in evidence.entries]
    if settings.schedule == "listwise":
        won = rewards_from_strengths(answers, listed_strengths(answers, evidence.lists))
    else:
        won = tournament_rewards(settings, answers, evidence.matches, evidence.rematch)
    return {"tournament": won} | with_format(settings, evidence, won)


PAIRWISE = Method(pairwise_terms, plays_matches=True, weights=and_format("tournament"))
