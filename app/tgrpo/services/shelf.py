"""Things that are slow to make, made once however many jobs ask at the same time."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Shelf:
    def __init__(self, size: int) -> None:
        self._size = size
        self._items: dict[Hashable, asyncio.Future[Any]] = {}  # least recently used first

    async def get(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """A failure reaches everyone who was waiting, and is not kept."""
        item = self._items.pop(key, None)
        if item is None or (item.done() and (item.cancelled() or item.exception())):
            item = asyncio.ensure_future(make())
        self._items[key] = item
        if len(self._items) > self._size:
            self.drop(next(iter(self._items)))
        return cast(T, await asyncio.shield(item))

    def drop(self, key: Hashable) -> None:
        self._items.pop(key, None)
