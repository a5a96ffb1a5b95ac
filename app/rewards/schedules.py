"""Who meets whom. A schedule is a function of the number of entrants and `await play(first, second)`."""

from collections.abc import Callable, Coroutine
from itertools import combinations
from typing import Any

from app.concurrency import together
from app.records import Match

Play = Callable[[int, int], Coroutine[Any, Any, Match]]


def round_robin_pairs(entrants: int) -> list[tuple[int, int]]:
    """Every pair once, ordered so that each entrant is shown first in half of its matches, rounded either way."""
    return [(a, b) if (a + b) % 2 else (b, a) for a, b in combinations(range(entrants), 2)]


async def round_robin(entrants: int, play: Play) -> list[Match]:
    return await together(play(*pair) for pair in round_robin_pairs(entrants))
