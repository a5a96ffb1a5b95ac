"""Telling a bad query or page, which is the policy's to see, from a provider's fault, which is not."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.tools.base import Unusable

T = TypeVar("T")
_TRUST_SECONDS = 60


class ProviderCheck:
    """Makes requests to one provider. When one fails, it checks with a probe whether the provider works at all."""

    def __init__(self, probe: Callable[[], Awaitable[object]], excuse: str) -> None:
        """`probe` makes a request that is known to be good. `excuse` is what the policy is told."""
        self._probe, self._excuse = probe, excuse
        self._worked_at = float("-inf")

    async def attempt(self, request: Callable[[], Awaitable[T]]) -> T:
        """Returns the result. A failure is the request's own only while the provider is seen to serve others."""
        try:
            result = await request()
        except ServiceError as error:
            if error.fault is Fault.REJECTED:
                if time.monotonic() - self._worked_at > _TRUST_SECONDS:
                    await self._check_provider()
                raise Unusable(self._excuse) from None
            if error.fault not in (Fault.TRANSIENT, Fault.MALFORMED):
                raise
            await self._check_provider()
            result = await self._once_more(request)  # the outage may have ended just before the probe
        self._worked_at = time.monotonic()
        return result

    async def _once_more(self, request: Callable[[], Awaitable[T]]) -> T:
        try:
            return await request()
        except ServiceError as error:
            if error.fault in (Fault.FATAL, Fault.THROTTLED):
                raise
        await self._check_provider()
        raise Unusable(self._excuse)

    async def _check_provider(self) -> None:
        try:
            await self._probe()
        except ServiceError as error:
            if error.fault is Fault.REJECTED:
                raise ServiceError(
                    Fault.FATAL, f"{error} It refuses even a plain request: check its address."
                ) from None
            raise
        self._worked_at = time.monotonic()
