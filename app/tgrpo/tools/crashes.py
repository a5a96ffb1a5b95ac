"""Telling a call that crashes a tool, which costs one rollout, from a tool that is down, which stops the run."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from cachetools import TTLCache

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.log import log
from tgrpo.core.text import excerpt
from tgrpo.runtime.calls import caller
from tgrpo.tools.base import Unusable, WrongArguments

T = TypeVar("T")
_REMEMBERED_SECONDS = 300  # for so long, a call that was found at fault is not made again
_WAIT_FOR_OTHERS_SECONDS = 3
_LONG_STREAK = 4  # after more crashes in a row, the tool is checked without waiting for the calls in line


class Crash(Exception):
    """A call got no result, and it is not yet known whether the call or the tool is at fault."""

    def __init__(self, what: str, advice: str, details: str = "") -> None:
        """`what` finishes the sentence "The call...", for the policy too. `details` are for the log alone."""
        super().__init__(what)
        self.advice, self.details, self.time = advice, details, time.monotonic()


@dataclass(frozen=True)
class _ToolCall(Generic[T]):
    text: str  # equal for equal calls
    make: Callable[[], Awaitable[T]]


class CrashGuard(Generic[T]):
    """Makes the calls of one tool or server side by side, and makes one that crashed once more, alone.

    So a call that was only under way when another brought the server down is repeated once, and never blamed. One that
    crashes alone too is at fault if the tool answers other calls, or if no other call has failed.
    """

    def __init__(self, name: str) -> None:
        """`name` begins a sentence."""
        self._name = name
        self._turn, self._idle, self._in_flight = asyncio.Lock(), asyncio.Event(), 0
        self._answered: _ToolCall[T] | None = None  # the latest call that the tool answered
        self._answered_at = 0.0
        self._streak: list[str] = []  # the calls that have crashed alone since then
        self._suspects = TTLCache[str, Crash](math.inf, _REMEMBERED_SECONDS)  # by call, its latest crash alone
        self._culprits = TTLCache[str, Crash](math.inf, _REMEMBERED_SECONDS)

    async def run(
        self, text: str, make: Callable[[], Awaitable[T]], recover: Callable[[], Awaitable[object]] | None = None
    ) -> T:
        """Returns a call's result. Raises `Unusable` if the call is at fault, and `ServiceError` if the tool is.

        `recover` brings the tool back after a crash, and raises `ServiceError` if it cannot.
        """
        call = _ToolCall(text, make)
        async with self._turn:
            self._refuse_culprit(call)
        if text not in self._suspects:
            with suppress(Crash):
                return await self._make(call)
        since = time.monotonic()
        async with self._alone():
            self._refuse_culprit(call)
            crash = self._suspects.get(text)
            if crash is None or crash.time < since:  # else an equal call has just had its turn
                try:
                    return await self._make(call)
                except Crash as again:
                    crash = self._suspects[text] = again
                    self._streak.append(text)
                if recover:
                    await recover()
            elif not self._answered:
                self._streak.append(text)
            if len(self._streak) > _LONG_STREAK:
                await self._check_tool(call, crash, since)
        if self._answered_at < since:
            await asyncio.sleep(min(caller.get().timing.patience_seconds, _WAIT_FOR_OTHERS_SECONDS))
            async with self._alone():  # by then, the calls that were in line have had their turn
                await self._check_tool(call, crash, since)
        if text not in self._culprits:
            self._culprits[text] = crash
            log.warning(f"{self._name} fails on one call, and the policy is told.", **_described(call, crash))
        raise _told(crash)

    async def _make(self, call: _ToolCall[T]) -> T:
        self._in_flight += 1
        self._idle.clear()
        try:
            result = await call.make()
        except Unusable as reason:
            if not isinstance(reason, WrongArguments):  # those never reached the tool
                self._note_answer(call)
            raise
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._idle.set()
        self._note_answer(call)
        return result

    def _note_answer(self, call: _ToolCall[T]) -> None:
        self._answered, self._answered_at, self._streak = call, time.monotonic(), []
        self._suspects.pop(call.text, None)

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        async with self._turn:
            while self._in_flight:
                await self._idle.wait()
            yield

    async def _check_tool(self, call: _ToolCall[T], crash: Crash, since: float) -> None:
        """Raises unless the tool seems to work. If several calls fail and none is answered, it repeats one that was."""
        if self._answered_at >= since:
            return
        if known_good := self._answered:
            if set(self._streak) == {call.text} and known_good.text != call.text:
                return
            with suppress(Crash, Unusable):
                await self._make(known_good)
            if self._answered_at >= since:
                return
        elif len(self._streak) == 1:
            return
        if crash.details and len(self._streak) <= _LONG_STREAK + 1:
            log.warning(f"{self._name} fails on every call.", **_described(call, crash))
        message = f"{self._name} fails on every call. The call {excerpt(call.text)} {crash}. {crash.advice}"
        error = ServiceError(Fault.TRANSIENT, message)
        error.failing_seconds = time.monotonic() - since
        raise error

    def _refuse_culprit(self, call: _ToolCall[T]) -> None:
        if crash := self._culprits.get(call.text):
            raise _told(crash)


def _described(call: _ToolCall[T], crash: Crash) -> dict[str, str]:
    return {"call": excerpt(call.text), "cause": str(crash)} | ({"details": crash.details} if crash.details else {})


def _told(crash: Crash) -> Unusable:
    return Unusable(f"The call {crash}. Try other arguments.")


def too_slow(seconds: float) -> Crash:
    return Crash(f"got no answer within {seconds:g} s", "If it needs longer, raise tools.timeout_seconds.")
