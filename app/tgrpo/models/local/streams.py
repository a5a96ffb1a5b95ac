"""A sequence that is being sampled."""

import asyncio
import random
from dataclasses import dataclass, field
from typing import Any

from tgrpo.models.base import SampleRequest

PREFILL_CHUNK = 1024  # the most tokens of prompts that one pass reads


@dataclass(eq=False)
class Stream:
    """A sequence being extended, and what a decoder remembers about it."""

    tokens: list[int]
    slots: list[int] = field(default_factory=list)
    cache: Any = None


class Generation:
    """A request, and what has been sampled for it."""

    def __init__(self, adapter: str | None, request: SampleRequest, done: asyncio.Future[None]) -> None:
        self.adapter, self.request, self.done = adapter, request, done
        self.stream, self.logprobs, self.has_ended = Stream(list(request.prompt)), list[float](), False
        self.draws = random.Random(request.seed)  # its own, so that its tokens do not depend on who shares the batch

    @property
    def sampled(self) -> list[int]:
        return self.stream.tokens[len(self.request.prompt) :]

    @property
    def room(self) -> int:
        return self.request.max_tokens - len(self.logprobs)

    def forget(self) -> None:
        """Drops what a decoder remembers, which is computed again when it is needed."""
        self.stream = Stream(self.stream.tokens)
