"""Closing a worker's clients when it stops, so that a program that calls tgrpo many times leaks no connections."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

import anyio

Closer = Callable[[], Awaitable[object]]
_closers: ContextVar[list[Closer]] = ContextVar("closers")


def close_at_the_end(close: Closer) -> None:
    """Has `close` called when the enclosing `closing_clients` block ends. Outside one, it is never called."""
    _closers.get([]).append(close)


@asynccontextmanager
async def closing_clients() -> AsyncIterator[None]:
    token = _closers.set(closers := list[Closer]())
    try:
        yield
    finally:
        _closers.reset(token)
        with anyio.move_on_after(2, shield=True):
            for close in reversed(closers):
                with suppress(Exception):  # the work is over, and its own outcome matters more
                    await close()
