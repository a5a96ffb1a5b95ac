"""Running coroutines side by side."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from tgrpo.core.errors import first_leaf

T = TypeVar("T")


async def together(coroutines: Iterable[Coroutine[Any, Any, T]], at_once: int | None = None) -> list[T]:
    """Runs coroutines side by side, and returns their results in order.

    The first error cancels the rest, and is raised as itself.
    """
    tasks: list[asyncio.Task[T]] = []
    free = asyncio.Semaphore(at_once or 2**31)
    upcoming = iter(coroutines)
    try:
        async with asyncio.TaskGroup() as group:
            while await free.acquire() and (coroutine := next(upcoming, None)):
                tasks.append(group.create_task(coroutine))
                tasks[-1].add_done_callback(lambda _: free.release())
    except ExceptionGroup as errors:
        raise first_leaf(errors) from None
    return [task.result() for task in tasks]
