"""Sharing a worker's slots between runs, so that a small run is not stuck behind a large one."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Turns:
    """A semaphore whose waiting runs take turns. Within a run, the first to come is served first."""

    def __init__(self, places: int) -> None:
        self._free = places
        self._lines: dict[str, deque[asyncio.Future[None]]] = {}  # by run, the next to be served first

    @asynccontextmanager
    async def turn(self, run: str) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            called = asyncio.get_running_loop().create_future()
            self._lines.setdefault(run, deque()).append(called)
            try:
                await called
            except asyncio.CancelledError:
                if not called.cancelled():
                    self._pass_on()
                raise
        try:
            yield
        finally:
            self._pass_on()

    def let_all_through(self) -> None:
        """Lifts the limit for good."""
        while self._lines:
            self._pass_on()
        self._free = sys.maxsize

    def _pass_on(self) -> None:
        while self._lines:
            line = self._lines.pop(run := next(iter(self._lines)))
            called = line.popleft()
            if line:
                self._lines[run] = line
            if not called.cancelled():
                called.set_result(None)
                return
        self._free += 1
