"""An event loop on a thread of its own, so that plain code can wait for async work, even inside a notebook's loop."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import closing
from functools import wraps
from typing import Any, ParamSpec, TypeVar

T = TypeVar("T")
Parameters = ParamSpec("Parameters")


class BackgroundLoop:
    """It is off the main thread, so asyncio installs no signal handler for it."""

    def __init__(self) -> None:
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._closing = asyncio.Event()

        async def serve() -> None:
            started.set_result(asyncio.get_running_loop())
            await self._closing.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), name="tgrpo", daemon=True)
        self._thread.start()
        self._loop, self._running = started.result(), set[asyncio.Task[Any]]()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Returns the result of `work`. If the wait is interrupted, as by Ctrl-C, `work` is cancelled."""

        async def tracked() -> T:
            task = asyncio.current_task()
            assert task, "a coroutine runs in a task"
            self._running.add(task)
            task.add_done_callback(self._running.discard)
            return await work

        future = asyncio.run_coroutine_threadsafe(tracked(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self, last: Coroutine[Any, Any, None] | None = None) -> None:
        """Runs `last`, lets cancelled work journal what it has paid for, and then ends the thread."""

        async def finish() -> None:
            await asyncio.gather(*self._running, *([last] if last else []), return_exceptions=True)
            self._closing.set()

        asyncio.run_coroutine_threadsafe(finish(), self._loop)
        if threading.current_thread() is not self._thread:  # the garbage collector may call this on any thread
            self._thread.join()


def blocking(function: Callable[Parameters, Coroutine[Any, Any, T]]) -> Callable[Parameters, T]:
    """Returns a function for plain code, which runs an async one on an event loop of its own."""

    @wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> T:
        with closing(BackgroundLoop()) as loop:
            return loop.run(function(*arguments, **options))

    call.__module__ = "tgrpo"  # where pickle finds it, as a process pool needs
    return call
