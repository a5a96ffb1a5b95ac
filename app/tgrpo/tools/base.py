"""What a search provider and a page reader provide."""

from typing import Protocol

from tgrpo.tasks.observations import Source


class Unusable(Exception):
    """The policy's own query or address led nowhere. It is told why, and the rollout goes on."""


class Search(Protocol):
    async def search(self, query: str, count: int) -> list[Source]:
        """Raises `Unusable` for a bad query, and `ServiceError` for the provider's own faults."""


class Reader(Protocol):
    async def read(self, url: str) -> Source:
        """Raises `Unusable` for a dead page, and `ServiceError` for the provider's own faults."""
