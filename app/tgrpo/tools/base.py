"""What a tool, a search provider and a page reader provide."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from tgrpo.settings.config import ToolSettings
from tgrpo.tasks.observations import Observation, Source


class Unusable(Exception):
    """The policy's own query, address or arguments led nowhere. It is told why, and the rollout goes on."""


class Search(Protocol):
    """A search provider."""

    async def search(self, query: str, count: int) -> list[Source]:
        """Returns the best hits. Raises `Unusable` for a bad query, and `ServiceError` for the provider's faults."""


class Reader(Protocol):
    """A reader of pages."""

    async def read(self, url: str) -> Source:
        """Returns a page. Raises `Unusable` for a dead one, and `ServiceError` for the provider's own faults."""


@dataclass(frozen=True)
class ToolContext:
    """The run's tool settings and its providers, for the tools that want them."""

    settings: ToolSettings
    search: Search
    reader: Reader
    keeps_hits_apart: bool = False


@dataclass(frozen=True)
class Tool:
    """Something that the policy can call by name."""

    name: str
    description: str  # finishes the sentence "This tool..."
    arguments: type[BaseModel]
    call: Callable[[ToolContext, Any], Awaitable[Observation]]  # takes an instance of `arguments`
    is_cached: bool = False  # whether equal calls to a hosted provider share one result

    @property
    def text_argument(self) -> str | None:
        """The name of its argument, if it takes one string, which the policy then writes as plain text."""
        fields = self.arguments.model_fields
        return next(iter(fields)) if [field.annotation for field in fields.values()] == [str] else None
