"""Ordering calls so that a provider's prefix cache is hit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_SHORTEST_CACHED = 4000  # in bytes; providers commonly cache from about 1,024 tokens


class PrefixWarmer:
    """Lets one call with each long prefix go first. A provider caches a prefix only once it has read it."""

    def __init__(self, is_on: bool) -> None:
        self._is_on, self._first_calls = is_on, dict[tuple[str, ...], asyncio.Event]()

    @asynccontextmanager
    async def sharing(self, *prefix: str) -> AsyncIterator[None]:
        """Encloses a call whose prompt begins with these texts."""
        if not self._is_on or sum(len(text.encode()) for text in prefix) < _SHORTEST_CACHED:
            yield
        elif ended := self._first_calls.get(prefix):
            await ended.wait()
            yield
        else:
            ended = self._first_calls[prefix] = asyncio.Event()
            try:
                yield
            finally:
                ended.set()
