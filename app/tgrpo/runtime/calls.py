"""Retries, limits and accounting around every paid call.

Clients are shared between jobs, so the job that a call belongs to travels in a context variable.
"""

import asyncio
import math
import random
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.schema import Record, Usage
from tgrpo.core.text import digest

T = TypeVar("T")
RETRIES = 3
BYTES_A_TOKEN = 3  # on the safe side for English, and about right for Chinese
ONE_CALL = Usage(calls=1)
USUAL_PATIENCE_SECONDS = 300
_LONGEST_WAIT, _LEAST_TIMEOUT = 600.0, 10.0


class Timing(Record):
    """How long to wait, in seconds. These are the settings of the same names under `pipeline`."""

    patience_seconds: float = 0
    lease_seconds: float = 8
    retry_wait_seconds: float = 0
    timeout_seconds: float | None = None

    def timeout(self, usual: float) -> float:
        """Returns how long one reply may take. Whoever lowers the patience means a hung service too."""
        is_lowered = 0 < self.patience_seconds < USUAL_PATIENCE_SECONDS
        return self.timeout_seconds or min(usual, max(self.patience_seconds, _LEAST_TIMEOUT) if is_lowered else usual)


@dataclass
class CallAttempt:
    """One attempt at a call that counts as spend."""

    service: str
    endpoint: str  # names whose limits apply, without giving away an address. It is empty for work in this process.
    estimate: Usage  # its input as far as we can tell, and the most output that it may have
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    billed: dict[str, Usage] = field(default_factory=dict)
    is_retry: bool = False
    has_succeeded: bool = False


@dataclass(eq=False)
class Caller:
    """Whoever makes a paid call. Outside a job nothing is shared or counted, and by default retries do not wait."""

    timing: Timing = field(default_factory=Timing)

    async def admit(self, call: CallAttempt) -> None:
        """Waits for room in the budget and at the endpoint. Raises `Abandoned` if the call is no longer wanted."""

    def settle(self, call: CallAttempt) -> None:
        """Gives back what `admit` took, and counts what was billed."""

    async def slow_down(self, call: CallAttempt, retry_after: float) -> float:
        """Holds back the endpoint's callers after a 429. Returns for how long it has accepted nothing."""
        if self.timing.patience_seconds:
            await asyncio.sleep(retry_after or max(2 * self.timing.retry_wait_seconds, 0.1))
        return math.inf

    def record(self, service: str, usage: Usage) -> None:
        """Counts what a service has billed."""


caller: ContextVar[Caller] = ContextVar("caller", default=Caller())  # noqa: B039 - it has no state
_call: ContextVar[CallAttempt | None] = ContextVar("call", default=None)
_tally: ContextVar[dict[str, Usage] | None] = ContextVar("tally", default=None)


@contextmanager
def tallied() -> Iterator[dict[str, Usage]]:
    """Yields what the enclosed work has been billed, by service."""
    token = _tally.set(tally := dict[str, Usage]())
    try:
        yield tally
    finally:
        _tally.reset(token)


def record(service: str, usage: Usage) -> None:
    caller.get().record(service, usage)
    if (tally := _tally.get()) is not None and not usage.errors:
        tally[service] = tally.get(service, Usage()) + usage
    if call := _call.get():
        call.billed[service] = call.billed[service] + usage if service in call.billed else usage


def timed_out(name: str, seconds: float, *, had_begun: bool = False) -> ServiceError:
    what = "began a reply, and did not finish it" if had_begun else "did not answer"
    advice = "If it needs longer, raise pipeline.timeout_seconds."
    return ServiceError(Fault.TRANSIENT, f"{name} {what} within {seconds:g} s. {advice}")


def estimate_for(*texts: str, output_tokens: int = 0) -> Usage:
    """Returns what to reserve for one call that reads these texts."""
    size = sum(len(text) if text.isascii() else len(text.encode()) for text in texts)
    return Usage(calls=1, input_tokens=size // BYTES_A_TOKEN, output_tokens=output_tokens)


@asynccontextmanager
async def metered(service: str, estimate: Usage = ONE_CALL, endpoint: str = "") -> AsyncIterator[CallAttempt]:
    """Admits the enclosed work as one call, and settles what it has recorded when it ends."""
    current, call = caller.get(), CallAttempt(service, endpoint, estimate)
    token = _call.set(call)
    try:
        await current.admit(call)
        yield call
    finally:
        _call.reset(token)
        current.settle(call)


async def count_call(service: str, usage: Usage = ONE_CALL) -> None:
    """Counts work in this process whose size is known beforehand, if the budget has room for it."""
    async with metered(service, usage):
        record(service, usage)


async def paid_call(
    service: str, attempt: Callable[[], Awaitable[T]], estimate: Usage = ONE_CALL, endpoint: object = ""
) -> T:
    """Runs `attempt`, and up to three more after transient faults and unusable replies, with backoff.

    `endpoint` is whatever tells this service's providers apart, such as an address and a model.
    """
    timing, name, failing = caller.get().timing, f"{service}:{digest(endpoint)}", 0.0
    for retry in range(RETRIES + 1):
        try:
            return await _when_admitted(service, attempt, estimate, name, is_retry=retry > 0)
        except ServiceError as error:
            error.failing_seconds = failing = failing + error.failing_seconds
            is_worth_retrying = error.fault in (Fault.TRANSIENT, Fault.MALFORMED)
            if not is_worth_retrying or retry == RETRIES or failing >= max(timing.patience_seconds, _LEAST_TIMEOUT):
                raise
            backoff = timing.retry_wait_seconds * (2**retry + random.random() / 2)
            await asyncio.sleep(wait := min(error.retry_after or backoff, _LONGEST_WAIT))
            failing += wait
    raise AssertionError("the last retry raises")


async def _when_admitted(
    service: str, attempt: Callable[[], Awaitable[T]], estimate: Usage, endpoint: str, *, is_retry: bool
) -> T:
    """Makes one attempt once the limits allow.

    A 429 spends no retry. It counts only once the endpoint has accepted nothing for as long as the run's patience.
    """
    current, first_refused = caller.get(), None
    while True:
        async with metered(service, estimate, endpoint) as call:
            started, call.is_retry = time.monotonic(), is_retry or bool(first_refused)
            try:
                result = await attempt()
            except ServiceError as error:
                error.failing_seconds = time.monotonic() - started
                if error.fault is not Fault.MALFORMED:
                    current.record(service, Usage(errors=1))
                if error.fault is not Fault.THROTTLED:
                    raise
                first_refused = first_refused or time.monotonic()
                waited = time.monotonic() - first_refused
                refusing = await current.slow_down(call, min(error.retry_after or 0, _LONGEST_WAIT))
                error.failing_seconds = min(refusing, waited)
                if error.failing_seconds >= current.timing.patience_seconds:
                    raise
            else:
                call.has_succeeded = True
                return result
