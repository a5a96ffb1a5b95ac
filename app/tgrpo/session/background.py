"""An event loop on a thread of its own, so that plain code can wait for async work, even inside a notebook's loop."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

T = TypeVar("T")
Parameters = ParamSpec("Parameters")


class BackgroundLoop:
    """Runs coroutines for plain code, through anyio's blocking portal. It installs no signal handler."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal(name="tgrpo"))
        self._thread = self._portal.call(threading.current_thread)
        # The loop refers to this object, so that a forked child never collects it and waits for a thread that it lacks.
        self._portal.start_task_soon(lambda _: self._portal.sleep_until_stopped(), self)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Returns the result of `work`. If the wait is interrupted, as by Ctrl-C, `work` is cancelled."""
        future: Future[T] = self._portal.start_task_soon(_cancel_only_once, work)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self, last: Coroutine[Any, Any, None] | None = None) -> None:
        """Runs `last`, lets cancelled work journal what it has paid for, and then ends the thread."""
        if threading.current_thread() is self._thread:  # the garbage collector may call this on any thread
            return threading.Thread(target=self.close, args=[last]).start()
        with self._stack:
            self._stack.callback(self._portal.call, self._portal.stop, True)  # Ctrl-C may come before `run` can cancel
            return self.run(last) if last else None


async def _cancel_only_once(work: Coroutine[Any, Any, T]) -> T:
    """anyio cancels every further `await` of a task, which would cut its clean-up short."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task])


def blocking(function: Callable[Parameters, Coroutine[Any, Any, T]]) -> Callable[Parameters, T]:
    """Returns a function for plain code, which runs an async one on an event loop of its own."""

    @wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> T:
        with closing(BackgroundLoop()) as loop:
            return loop.run(function(*arguments, **options))

    call.__module__ = "tgrpo"  # where pickle finds it, as a process pool needs
    return call
