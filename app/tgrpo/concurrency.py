"""Running coroutines side by side."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from tgrpo.errors import InputError, first_leaf
from tgrpo.services.threads import in_thread

T = TypeVar("T")
Item = TypeVar("Item")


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


async def in_order(
    items: Iterator[Item],
    work: Callable[[Item], Coroutine[Any, Any, T]],
    emit: Callable[[T], None],
    share: Callable[[Item], float],
) -> None:
    """Works on items side by side as they are read, and emits the results in order. Reading and emitting may block.

    Each item takes its `share` of a window until it is emitted, and none is read while the window is full.
    An item that cannot be read is raised once all before it have been emitted.
    """
    begun: asyncio.Queue[tuple[asyncio.Task[T], float] | InputError | None] = asyncio.Queue()
    freed, taken = asyncio.Event(), 0.0

    async def read(group: asyncio.TaskGroup) -> None:
        nonlocal taken
        try:
            while (item := await in_thread(partial(next, items, None))) is not None:
                begun.put_nowait((group.create_task(work(item)), part := share(item)))
                taken += part
                while taken >= 1:
                    freed.clear()
                    await freed.wait()
        except InputError as error:
            begun.put_nowait(error)
        begun.put_nowait(None)

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(read(group))
            while entry := await begun.get():
                if isinstance(entry, InputError):
                    raise entry
                await in_thread(partial(emit, await entry[0]))
                taken -= entry[1]
                freed.set()
    except ExceptionGroup as errors:
        raise first_leaf(errors) from None
