"""A sequence that is being sampled."""

from dataclasses import dataclass, field
from typing import Any

PREFILL_CHUNK = 1024  # the most tokens of prompts that one pass reads


@dataclass(eq=False)
class Stream:
    """A sequence being extended, and what a decoder remembers about it."""

    tokens: list[int]
    slots: list[int] = field(default_factory=list)
    cache: Any = None
