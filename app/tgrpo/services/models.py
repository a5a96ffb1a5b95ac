"""The one thread on which local models load and run."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="models")


async def on_model_thread(work: Callable[[], T]) -> T:
    """Each thread that calls torch gets its own team of OpenMP threads, and teams slow each other down.

    Loading is not thread-safe either: transformers and peft change process-wide state.
    """
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work)
