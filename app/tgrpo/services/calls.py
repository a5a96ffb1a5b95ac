"""Retries, limits and accounting around every paid call.

Clients are shared between jobs, so the job that a call belongs to travels in a context variable.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import tenacity

from tgrpo.errors import Fault, ServiceError
from tgrpo.schema import Record, Usage

T = TypeVar("T")
RETRIES = 3
_LONGEST_WAIT = 600.0


class Timing(Record):
    """How long to wait, in seconds. These are the settings of the same names under `pipeline`."""

    patience_seconds: float = 0
    lease_seconds: float = 8
    retry_wait_seconds: float = 0


class Caller(Protocol):
    """The job that a paid call belongs to."""

    @property
    def timing(self) -> Timing: ...

    async def admit(self, service: str) -> None:
        """Waits for the service's rate limit. Raises `Abandoned` if the call is no longer wanted."""

    async def pause(self, service: str, seconds: float) -> None:
        """Holds back every caller of the service."""

    def record(self, service: str, usage: Usage) -> None: ...


@dataclass(frozen=True)
class Unmetered:
    """The caller outside any job: nothing is shared or counted, and by default retries do not wait."""

    timing: Timing = field(default_factory=Timing)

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
    wait = caller.get().timing.retry_wait_seconds
    backoff = tenacity.wait_exponential(wait, 8 * wait) + tenacity.wait_random(0, wait / 2)

    def seconds_to_wait(state: tenacity.RetryCallState) -> float:
        asked = getattr(state.outcome and state.outcome.exception(), "retry_after", None)
        return min(asked, _LONGEST_WAIT) if asked else backoff(state)

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(_is_worth_retrying),
        stop=tenacity.stop_after_attempt(1 + RETRIES),
        wait=seconds_to_wait,
        reraise=True,
    )
    return await retrying(_when_admitted, service, attempt)


def _is_worth_retrying(error: BaseException) -> bool:
    return isinstance(error, ServiceError) and error.fault in (Fault.PASSING, Fault.MALFORMED)


async def _when_admitted(service: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Makes one attempt once the rate limit allows.

    A 429 pauses all callers and spends no retry, until it has gone on for longer than the run's patience.
    """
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
            if time.monotonic() - throttled_since >= current.timing.patience_seconds:
                raise
            # With no Retry-After, as from the Trio SDK, each pause is about as long as all before it.
            unit = max(current.timing.retry_wait_seconds, 0.05)
            wait = error.retry_after or min(max(time.monotonic() - throttled_since, 2 * unit), 60 * unit)
            await current.pause(service, min(wait, _LONGEST_WAIT))
