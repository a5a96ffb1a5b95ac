"""Playing a schedule on verdicts that are already known."""

import math
import statistics
from collections.abc import Mapping, Sequence

from tgrpo.core.records import Match
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.signal import judged
from tgrpo.rewards.tournament import play_rematch, play_tournament, tournament_rewards, walkover

Known = Mapping[tuple[int, int], Match]
"""Matches by their slots. Each pair is there in one order at least."""


async def replay(option: RewardSettings, answers: Sequence[str], known: Known, seed: int) -> tuple[list[float], int]:
    """Returns the rewards, and the number of calls that they would have taken."""

    async def answer(slot: int) -> str:
        return answers[slot]

    async def play(a: int, b: int) -> Match:
        return walkover(a, b, (answers[a], answers[b])) or known.get((a, b)) or known[b, a]

    matches = await play_tournament(option, len(answers), answer, play, seed)
    rematch = await play_rematch(option, answers, matches, play)
    asked = {(answers[match.first], answers[match.second]) for match in judged([*matches, *filter(None, [rematch])])}
    return tournament_rewards(option, answers, matches, rematch), len(asked)


def correlation(wanted: Sequence[float], rewards: Sequence[float]) -> float:
    """Rewards that are all the same teach nothing, and count as 0."""
    return statistics.correlation(wanted, rewards) if len(set(rewards)) > 1 else 0.0


def sparse_sizes(entrants: int) -> list[int]:
    """Returns the values of reward.matches that are worth trying."""
    return [math.ceil(factor * entrants) for factor in (1, 1.5, 2, 2.5)]
