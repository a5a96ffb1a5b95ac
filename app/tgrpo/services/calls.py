"""Retries, limits and accounting around every paid call.

Clients are shared between jobs, so the job that a call belongs to travels in a context variable.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Protocol, TypeVar

import stamina

from tgrpo.errors import Fault, ServiceError
from tgrpo.records import Usage
from tgrpo.settings.config import PipelineSettings

T = TypeVar("T")
RETRIES = 3
_LONGEST_WAIT = 600.0

stamina.instrumentation.set_on_retry_hooks([])


class Caller(Protocol):
    @property
    def settings(self) -> PipelineSettings: ...

    async def admit(self, service: str) -> None:
        """Waits for the service's rate limit. Raises `Abandoned` if the call is no longer wanted."""

    async def pause(self, service: str, seconds: float) -> None:
        """Holds back every caller of the service."""

    def record(self, service: str, usage: Usage) -> None: ...


class Unmetered:
    """The caller outside any job: nothing is shared or counted, and retries do not wait."""

    settings = PipelineSettings(patience_seconds=0, retry_wait_seconds=0)

    async def admit(self, service: str) -> None:
        return None

    async def pause(self, service: str, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def record(self, service: str, usage: Usage) -> None:
        return None


caller: ContextVar[Caller] = ContextVar("caller", default=Unmetered())  # noqa: B039 - it has no state


def record(service: str, usage: Usage) -> None:
    caller.get().record(service, usage)


async def paid_call(service: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Runs `attempt`, and up to three more after passing faults and unusable replies, with backoff."""
    wait = caller.get().settings.retry_wait_seconds
    retries = stamina.retry_context(
        on=_backoff, attempts=1 + RETRIES, timeout=None, wait_initial=wait, wait_max=8 * wait, wait_jitter=wait / 2
    )
    async for retry in retries:
        with retry:
            return await _when_admitted(service, attempt)
    raise AssertionError("the last attempt returns or raises")


def _backoff(error: BaseException) -> bool | float:
    if not isinstance(error, ServiceError) or error.fault not in (Fault.PASSING, Fault.MALFORMED):
        return False
    return min(error.retry_after, _LONGEST_WAIT) if error.retry_after else True


async def _when_admitted(service: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """A 429 pauses all callers and spends no retry, until it has gone on for longer than the run's patience."""
    current, throttled_since = caller.get(), None
    while True:
        await current.admit(service)
        try:
            return await attempt()
        except ServiceError as error:
            if error.fault is not Fault.MALFORMED:
                current.record(service, Usage(errors=1))
            if error.fault is not Fault.THROTTLED:
                raise
            throttled_since = throttled_since or time.monotonic()
            if time.monotonic() - throttled_since >= current.settings.patience_seconds:
                raise
            # With no Retry-After, as from the Trio SDK, each pause is about as long as all before it.
            unit = max(current.settings.retry_wait_seconds, 0.05)
            wait = error.retry_after or min(max(time.monotonic() - throttled_since, 2 * unit), 60 * unit)
            await current.pause(service, min(wait, _LONGEST_WAIT))
