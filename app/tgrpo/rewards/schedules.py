"""Who meets whom. A schedule is a function of the number of entrants and `await play(first, second)`."""

import math
import random
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from itertools import combinations
from typing import Any

import numpy

from tgrpo.core.concurrency import together
from tgrpo.core.records import Match
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.ratings import elo_expectation, elo_ratings

Play = Callable[[int, int], Coroutine[Any, Any, Match]]
Pair = tuple[int, int]
_ELO_CALM, _ELO_CALM_ROUNDS = 8, 3


def most_calls(settings: RewardSettings, entrants: int) -> int:
    pairs = math.comb(entrants, 2)
    most = {
        "round_robin": pairs * (1 + settings.both_orders),
        "knockout": settings.repeats * (entrants - 1),
        "elo": math.prod(_elo_shape(entrants)),
        "sparse": min(settings.matches or math.ceil(1.5 * entrants), pairs),
        "listwise": min(settings.repeats, entrants),  # unless the group has to be split
    }[settings.schedule]
    return max(most, 2)  # a lone pair is played in both orders


async def play_schedule(settings: RewardSettings, entrants: int, play: Play, draws: random.Random) -> list[Match]:
    if entrants < 2:
        return []
    if settings.schedule == "knockout":
        brackets = (knockout(entrants, play, random.Random(draws.random())) for _ in range(settings.repeats))
        return [match for bracket in await together(brackets) for match in bracket]
    if settings.schedule == "elo":
        return await elo(entrants, play, draws)
    if settings.schedule == "sparse":
        pairs = sparse_pairs(entrants, most_calls(settings, entrants), draws)
    else:
        pairs = round_robin_pairs(entrants)
        pairs += [(second, first) for first, second in pairs] if settings.both_orders else []
    return await together(play(*pair) for pair in pairs)


def round_robin_pairs(entrants: int) -> list[Pair]:
    """Returns every pair once, ordered so that each entrant is shown first in about half of its matches."""
    return [(a, b) if (a + b) % 2 else (b, a) for a, b in combinations(range(entrants), 2)]


async def knockout(entrants: int, play: Play, draws: random.Random) -> list[Match]:
    """Plays one bracket, shuffled before each round.

    An odd one out gets a bye, and after a tie the first shown goes on.
    """
    standing, matches = list(range(entrants)), []
    while len(standing) > 1:
        draws.shuffle(standing)
        played = await together(play(*pair) for pair in zip(standing[::2], standing[1::2], strict=False))
        standing = [m.first if m.winner is None else m.winner for m in played] + standing[2 * len(played) :]
        matches += played
    return matches


def _elo_shape(entrants: int) -> tuple[int, int]:
    """Matches a round, and the most rounds."""
    batch = min(entrants // 2, 4)
    return batch, max(3, math.ceil(entrants * math.log2(entrants)) // batch)


async def elo(entrants: int, play: Play, draws: random.Random) -> list[Match]:
    """Plays TournO's batched Elo, in which each round favours pairs that are evenly rated and have seldom met."""
    batch, rounds = _elo_shape(entrants)
    matches: list[Match] = []
    ratings, calm = [0.0] * entrants, 0
    for _ in range(rounds):
        met = Counter((min(m.first, m.second), max(m.first, m.second)) for m in matches)
        chances = {pair: elo_expectation(ratings, *pair) for pair in combinations(range(entrants), 2)}
        weights = {pair: chance * (1 - chance) + 1 / (1 + met[pair]) for pair, chance in chances.items()}
        chosen = []
        for _ in range(batch):
            (pair,) = draws.choices(list(weights), list(weights.values()))
            del weights[pair]
            chosen.append(pair if draws.random() < 0.5 else pair[::-1])
        matches += await together(play(*pair) for pair in chosen)
        before, ratings = ratings, elo_ratings(entrants, matches)
        calm = calm + 1 if max(abs(new - old) for new, old in zip(ratings, before, strict=True)) <= _ELO_CALM else 0
        if calm == _ELO_CALM_ROUNDS:
            break
    return matches


def sparse_pairs(entrants: int, matches: int, draws: random.Random) -> list[Pair]:
    """Returns a ring, then each time the pair of least-played entrants whose difference is least known so far."""
    if entrants == 2:
        return [(0, 1)]
    # Up to a constant, the covariance of the strengths given the pairs so far.
    covariance, games = numpy.eye(entrants) * 1e3, numpy.zeros(entrants)
    barred = numpy.where(numpy.tri(entrants) > 0, numpy.inf, 0)
    pairs: list[Pair] = []
    while len(pairs) < matches:
        if len(pairs) < entrants:
            a, b = sorted((len(pairs), (len(pairs) + 1) % entrants))
        else:
            doubt = numpy.add.outer(covariance.diagonal(), covariance.diagonal()) - 2 * covariance
            cost = barred + entrants * numpy.add.outer(games, games) - doubt.round(6)
            a, b = divmod(int(cost.argmin()), entrants)
        gap = covariance[a] - covariance[b]
        covariance -= numpy.outer(gap, gap) / (1 + gap[a] - gap[b])
        barred[a, b] = numpy.inf
        games[[a, b]] += 1
        pairs.append((a, b))
    seats = draws.sample(range(entrants), entrants)
    return [(seats[a], seats[b]) for a, b in _balanced(entrants, pairs)]


def _balanced(entrants: int, pairs: Sequence[Pair]) -> list[Pair]:
    """Orders pairs by walking trails, so that each entrant is first as often as second, give or take one."""
    unwalked: list[set[int]] = [set() for _ in range(entrants)]
    for a, b in pairs:
        unwalked[a].add(b)
        unwalked[b].add(a)
    ordered = []
    while any(unwalked):
        here = max(range(entrants), key=lambda entrant: (len(unwalked[entrant]) % 2, bool(unwalked[entrant])))
        while unwalked[here]:
            there = min(unwalked[here])
            unwalked[here].remove(there)
            unwalked[there].remove(here)
            ordered.append((here, there))
            here = there
    return ordered
