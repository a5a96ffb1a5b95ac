"""Sharing a worker's slots between runs, so that a small run is not stuck behind a large one."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class FairSemaphore:
    """A semaphore whose waiting runs take turns. Within a run, the first to come is served first."""

    def __init__(self, slots: int) -> None:
        self._free = slots
        self._waiters: dict[str, deque[asyncio.Future[None]]] = {}  # by run, the next to be served first

    @asynccontextmanager
    async def acquire(self, run: str) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            granted = asyncio.get_running_loop().create_future()
            self._waiters.setdefault(run, deque()).append(granted)
            try:
                await granted
            except asyncio.CancelledError:
                if not granted.cancelled():
                    self._release()
                raise
        try:
            yield
        finally:
            self._release()

    def lift_limit(self) -> None:
        """Lifts the limit for good."""
        while self._waiters:
            self._release()
        self._free = sys.maxsize

    def _release(self) -> None:
        while self._waiters:
            waiters = self._waiters.pop(run := next(iter(self._waiters)))
            granted = waiters.popleft()
            if waiters:
                self._waiters[run] = waiters
            if not granted.cancelled():
                granted.set_result(None)
                return
        self._free += 1
