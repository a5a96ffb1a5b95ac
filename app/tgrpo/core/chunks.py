"""Splitting a sequence by the sizes of its items."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def chunks_by_size(items: Iterable[T], size_of: Callable[[T], int], full_at: int) -> Iterator[list[T]]:
    """Yields the items in order. A chunk ends with the item that brings its size to `full_at` or more."""
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if size >= full_at:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
