"""Calling a user's function, plain or async, so that it cannot stall its worker.

A plain function gets a thread. Async ones share one event loop on a thread of its own, since they may share clients.
"""

import asyncio
import inspect
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TextIO
from weakref import WeakKeyDictionary

from tgrpo.core.errors import Fault, ServiceError

TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Outcome:
    """How a call ended: with a value, with an error, or out of time."""

    value: Any = None
    error: BaseException | None = None
    timed_out: bool = False


@dataclass(eq=False)
class _Call:
    printed: TextIO | None
    outcome: Future[Outcome] = field(default_factory=Future)
    loop: "_UsersLoop | None" = None  # once it has turned out to be async

    def end(self, outcome: Outcome) -> None:
        with suppress(InvalidStateError):  # nobody waits for it any more
            self.outcome.set_result(outcome)


_current: ContextVar[_Call | None] = ContextVar("user_call", default=None)


class _UsersLoop:
    """An event loop that knows which call each of its tasks belongs to."""

    def __init__(self) -> None:
        self._loop, self._owners = asyncio.new_event_loop(), WeakKeyDictionary[asyncio.Task[Any], _Call | None]()
        self._loop.set_task_factory(self._task)
        threading.Thread(target=self._keep_running, name="users' loop", daemon=True).start()

    def _keep_running(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from one task, whose own call then fails with it
                self._loop.run_forever()

    def _task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=loop, **options)
        self._owners[task] = _current.get()
        return task

    def start(self, call: _Call, work: Awaitable[Any]) -> None:
        async def finish() -> None:
            try:
                call.end(Outcome(await work))
            except BaseException as error:
                call.end(Outcome(error=error))

        call.loop, running = self, asyncio.run_coroutine_threadsafe(finish(), self._loop)
        call.outcome.add_done_callback(lambda outcome: outcome.cancelled() and running.cancel())

    @property
    def running(self) -> _Call | None:
        """The call whose code holds the loop at this moment."""
        task = asyncio.current_task(self._loop)
        return self._owners.get(task) if task else None


_users_loop, _choosing = cache(_UsersLoop), threading.Lock()
os.register_at_fork(after_in_child=_users_loop.cache_clear)


class _Stream:
    """Stands for a standard stream. What a user's function prints is kept off the command's own output."""

    def __init__(self, stream: TextIO, for_users: TextIO) -> None:
        self._stream, self._for_users = stream, for_users

    def __getattr__(self, name: str) -> Any:
        if call := _current.get():
            return getattr(call.printed or self._for_users, name)
        ours = (threading.main_thread(), *_callers)  # any other thread may be one that a function started
        return getattr(self._for_users if _callers and threading.current_thread() not in ours else self._stream, name)


_callers: list[threading.Thread] = []  # one for each call under way
_streams: dict[str, _Stream] = {}


@contextmanager
def _streams_kept_apart() -> Iterator[None]:
    """Functions that redirect a stream at the same time leave it redirected, so the last to end puts it back."""
    with _choosing:
        for name in () if _callers else ("stdout", "stderr"):
            stream = getattr(sys, name)
            _streams[name] = stream if isinstance(stream, _Stream) else _Stream(stream, sys.stderr)
            setattr(sys, name, _streams[name])
        _callers.append(threading.current_thread())
    try:
        yield
    finally:
        with _choosing:
            _callers.remove(threading.current_thread())
            vars(sys).update({} if _callers else _streams)


def _run(call: _Call, function: Callable[[], Any]) -> None:
    _current.set(call)
    try:
        result = function()
    except BaseException as error:
        return call.end(Outcome(error=error))
    if not inspect.isawaitable(result):
        return call.end(Outcome(result))
    with _choosing:
        return _users_loop().start(call, result)


async def call_function(
    function: Callable[[], Any],
    seconds: float,
    *,
    printed: TextIO | None = None,
    is_waiting: Callable[[], bool] = lambda: False,
) -> Outcome:
    """Runs `function` for at most `seconds` of its own time. What it prints goes to `printed`, or to standard error.

    Its own time leaves out the moments when it `is_waiting` for us, and those when another function holds its loop.
    A thread cannot be stopped, so a plain function that is out of time is left to end by itself.
    """
    call = _Call(printed)
    with _streams_kept_apart():
        threading.Thread(target=Context().run, args=(_run, call, function), daemon=True).start()
        return await _outcome_of(call, seconds, is_waiting)


async def _outcome_of(call: _Call, seconds: float, is_waiting: Callable[[], bool]) -> Outcome:
    ended = asyncio.wrap_future(call.outcome)
    try:
        while seconds > 0:
            started = time.monotonic()
            if (await asyncio.wait([ended], timeout=min(TICK_SECONDS, seconds)))[0]:
                return ended.result()
            holder = call.loop.running if call.loop else None
            if holder and holder.outcome.cancelled() and call.loop is not _users_loop():
                raise ServiceError(Fault.TRANSIENT, "Another call of an async function blocked its event loop.")
            if holder in (None, call) and not is_waiting():
                seconds -= time.monotonic() - started
        if call.loop and call.loop.running is call:  # it may never let go, so later calls get a new loop
            _users_loop.cache_clear()
        return Outcome(timed_out=True)
    finally:
        call.outcome.cancel()
