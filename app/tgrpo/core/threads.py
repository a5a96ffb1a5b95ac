"""Blocking work, off the event loop."""

from collections.abc import Callable
from typing import TypeVar

import anyio.to_thread

T = TypeVar("T")


async def in_thread(work: Callable[[], T]) -> T:
    """Runs `work` on another thread.

    A cancelled caller does not wait for `work`, so Ctrl-C stays quick during a long forward pass or download.
    """
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
