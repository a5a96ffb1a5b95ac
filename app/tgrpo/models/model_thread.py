"""The one thread on which local models load and run."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")


@cache
def _thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1, thread_name_prefix="models")


os.register_at_fork(after_in_child=_thread.cache_clear)  # a forked child has none of its parent's threads


async def on_model_thread(work: Callable[[], T]) -> T:
    """Runs `work` on the process's one model thread.

    Each thread that calls torch gets its own team of OpenMP threads, and teams slow each other down.
    Loading is not thread-safe either: transformers and peft change process-wide state.
    """
    return await asyncio.get_running_loop().run_in_executor(_thread(), work)
