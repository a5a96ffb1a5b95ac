"""A session with a server that speaks Tinker's protocol, with the SDK's errors sorted into faults."""

import logging
import os
import re
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import tinker
from tinker.lib.internal_client_holder import InternalClientHolder

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.scrubbing import scrub
from tgrpo.core.text import excerpt
from tgrpo.core.threads import in_thread
from tgrpo.models.hosted import SAMPLE_SECONDS
from tgrpo.runtime.closing import close_at_the_end
from tgrpo.runtime.faults import error_for

T = TypeVar("T")


class Session:
    """Every call to the SDK goes through `call`."""

    name = "Tinker"
    sample_seconds: float | None = SAMPLE_SECONDS

    def __init__(self) -> None:
        os.environ["TINKER_TELEMETRY"] = "0"
        logging.getLogger("tinker").setLevel(logging.CRITICAL)  # errors are raised as well, and reported without keys
        InternalClientHolder._should_pause_on_billing = lambda *_: False  # it would wait out a 402 for an hour
        self._service: Any = None

    async def call(self, start: Callable[[Any], Any], *, opening: str | None = None) -> Any:
        """Returns the result of what `start` asks of the service client. `opening` is a save that it reads."""

        async def result() -> Any:
            if (service := self._service) is None:
                service = self._service = tinker.ServiceClient()
                close_at_the_end(self.close)
            return await (await in_thread(lambda: start(service)))  # the SDK may block on the network to begin a call

        try:
            return await self.watch(result())
        except (tinker.TinkerError, ValueError) as error:
            raise self.fault(error, opening) from None

    async def close(self) -> None:
        """Ends the session, whose heartbeat would otherwise last as long as the process."""
        service, self._service = self._service, None
        if service:
            await service.close("success")

    async def watch(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    def fault(self, error: Exception, opening: str | None) -> ServiceError:
        # The SDK reports some HTTP errors as a ValueError that quotes the status.
        quoted = re.search(r"(?:status|Error code:)\D{0,16}(\d{3})", str(error))
        status = getattr(error, "status_code", None) or (int(quoted[1]) if quoted else None)
        message = scrub(f"{self.name}: {excerpt(str(error))}")
        if opening and status in (404, 410):
            return ServiceError(Fault.LOST, f"The save {opening} is gone. {message}")
        if status in (401, 402, 403):
            return error_for(status, "", message, "TINKER_API_KEY")
        if status in (400, 413, 422) or "user" in str(getattr(error, "category", "")).lower():
            return error_for(400, str(error), message, "--base-model")
        if status is None and not isinstance(error, tinker.APIConnectionError | tinker.RequestFailedError):
            return ServiceError(Fault.FATAL, message)
        return ServiceError(Fault.THROTTLED if status == 429 else Fault.TRANSIENT, message)
