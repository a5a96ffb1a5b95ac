"""Working through a stream of any length in bounded memory."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any, TypeVar

from tgrpo.core.errors import InputError, first_leaf
from tgrpo.core.threads import in_thread

T = TypeVar("T")
Item = TypeVar("Item")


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
