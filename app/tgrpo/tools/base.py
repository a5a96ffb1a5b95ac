"""What a tool, a search provider and a page reader provide."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import orjson
from cachetools import TTLCache

from tgrpo.core.records import Observation, Source
from tgrpo.core.settings.config import ToolSettings
from tgrpo.core.values import dig


class Unusable(Exception):
    """The policy's own query, address or arguments led nowhere. It is told why, and the rollout goes on."""


class WrongArguments(Unusable):
    """The arguments do not fit the tool, so it was not run."""

    def __init__(self, *problems: str) -> None:
        super().__init__(f"The arguments must be a JSON object that fits the tool. {'; '.join(problems)}".strip())


class Search(Protocol):
    """A search provider."""

    async def search(self, query: str, count: int) -> list[Source]:
        """Returns the best hits. Raises `Unusable` for a bad query, and `ServiceError` for the provider's faults."""


class Reader(Protocol):
    """A reader of pages."""

    async def read(self, url: str) -> Source:
        """Returns a page. Raises `Unusable` for a dead one, and `ServiceError` for the provider's own faults."""


class Papers(Protocol):
    """A search of the scientific literature."""

    async def find(self, kind: str, query: str, count: int, filters: Mapping[str, str]) -> list[Source]:
        """Returns the best hits of one kind, "snippet" or "paper". It fails as a search provider does."""


@dataclass(frozen=True)
class ToolContext:
    """The run's tool settings and its providers, for the tools that want them."""

    settings: ToolSettings
    search: Search
    reader: Reader
    papers: Papers
    # Those that were read in the last ten minutes, so that reading on is not paid for.
    long_pages: TTLCache[str, Source] = field(
        default_factory=lambda: TTLCache(2**23, 600, getsizeof=lambda page: len(page.text))
    )


@dataclass(frozen=True)
class Tool:
    """Something that the policy can call by name."""

    name: str
    description: str  # finishes the sentence "This tool..."
    arguments: Mapping[str, Any]  # a JSON schema
    call: Callable[[ToolContext, dict[str, Any]], Awaitable[Observation]]  # raises `Unusable` for wrong arguments
    is_cached: bool = False  # whether equal calls to a hosted provider share one result
    caches_failures: bool = True  # for a minute, such as that of a dead page


def text_argument(schema: Mapping[str, Any]) -> str | None:
    """Returns the name of the one string that a tool needs, which the policy may then write as plain text."""
    properties = schema.get("properties") or {}
    needed = list(schema.get("required") or properties)
    return needed[0] if len(needed) == 1 and dig(properties, needed[0], "type") == "string" else None


def arguments_from(written: str, schema: Mapping[str, Any], *, prefers_text: bool = False) -> dict[str, Any] | None:
    """Reads what the policy wrote between a call's tags: a JSON object, or the tool's one string as plain text."""
    try:
        given = orjson.loads(written)
    except ValueError:
        given = None
    name = text_argument(schema)
    if name and (prefers_text or not isinstance(given, dict)) and not isinstance(dig(given, name), str):
        return {name: written}
    return given if isinstance(given, dict) else None


def one_string(name: str) -> dict[str, Any]:
    return {"properties": {name: {"type": "string"}}, "required": [name]}
