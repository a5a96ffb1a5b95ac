"""HTTP to one outside service, with failures sorted into faults."""

import json
import re
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from typing import Any

import anyio
import httpx
import orjson

from tgrpo.errors import Fault, ServiceError
from tgrpo.scrubbing import scrub
from tgrpo.services.closing import close_at_the_end
from tgrpo.text import excerpt

MAX_REPLY_BYTES = 20 * 2**20
_OUT_OF_CREDIT = re.compile(r"insufficient[_ ](quota|balance|credit)|not enough credits", re.IGNORECASE)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    text: str

    @cached_property
    def json(self) -> dict[str, Any]:
        """The body's object, or an empty one."""
        try:
            value = orjson.loads(self.text)
        except ValueError:
            try:  # orjson refuses half a surrogate pair, which snippets cut mid-emoji do hold
                value = orjson.loads(json.dumps(json.loads(self.text), ensure_ascii=False).encode(errors="replace"))
            except (RecursionError, ValueError):
                return {}
        return value if isinstance(value, dict) else {}

    @property
    def retry_after(self) -> float | None:
        header = self.headers.get("retry-after")
        for value, unit in ((self.headers.get("retry-after-ms"), 0.001), (header, 1), (self.json.get("retryAfter"), 1)):
            if re.fullmatch(r"\d+(\.\d+)?", str(value)):
                return float(str(value)) * unit
        try:
            return max(0.0, parsedate_to_datetime(header or "").timestamp() - time.time())
        except ValueError:
            return None


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class Endpoint:
    def __init__(
        self, name: str, *, settings: str, headers: Mapping[str, str], proxy: str = "", timeout: float
    ) -> None:
        """`settings` names the variables to check when the service turns us away."""
        self.name = name
        self._settings, self._headers, self._proxy, self._timeout = settings, headers, proxy, timeout
        # A client for each connection: httpx scans its whole pool on every request, which is quadratic under load.
        self._idle: list[httpx.AsyncClient] = []

    async def send(
        self, url: str, *, body: object = None, params: Mapping[str, str] | None = None, headers: Mapping[str, str] = {}
    ) -> Reply:
        """POSTs `body` as JSON, or GETs. The shell's proxy variables are ignored."""
        client = self._idle.pop() if self._idle else self._new_client()
        method, content = ("GET", None) if body is None else ("POST", orjson.dumps(body))
        headers = headers if body is None else {"Content-Type": "application/json", **headers}
        received = bytearray()
        try:
            with anyio.fail_after(self._timeout):
                async with client.stream(method, url, content=content, params=params, headers=headers) as response:
                    async for chunk in response.aiter_bytes():
                        received += chunk
                        if len(received) > MAX_REPLY_BYTES:
                            break
        except TimeoutError:
            raise ServiceError(Fault.PASSING, f"{self.name} did not answer within {self._timeout:g} s.") from None
        except httpx.HTTPError as error:
            cause = scrub(str(error)) or type(error).__name__
            advice = f"Check the network, and {self._settings}."
            raise ServiceError(Fault.PASSING, f"{self.name} cannot be reached ({cause}). {advice}") from None
        finally:
            self._idle.append(client)
        return Reply(response.status_code, response.headers, scrub(received.decode(errors="replace")))

    def _new_client(self) -> httpx.AsyncClient:
        timeout = httpx.Timeout(None, connect=20)
        client = httpx.AsyncClient(
            headers=self._headers, proxy=self._proxy or None, verify=_tls(), trust_env=False, timeout=timeout
        )
        close_at_the_end(client.aclose)
        return client

    def check(self, reply: Reply) -> Reply:
        if 200 <= reply.status < 300:
            return reply
        message = f"{self.name} answered HTTP {reply.status}: {excerpt(reply.text)}"
        if reply.status == 402 or (reply.status < 500 and _OUT_OF_CREDIT.search(reply.text)):
            raise ServiceError(Fault.FATAL, f"{message} Its balance is empty: top it up.")
        if reply.status == 429:
            raise ServiceError(Fault.THROTTLED, message, retry_after=reply.retry_after)
        if reply.status == 408 or reply.status >= 500:
            raise ServiceError(Fault.PASSING, message, retry_after=reply.retry_after)
        if reply.status in (400, 413, 422, 451):
            raise ServiceError(Fault.REJECTED, message)
        raise ServiceError(Fault.FATAL, f"{message} Check {self._settings}.")

    def malformed(self, what: str, text: str) -> ServiceError:
        return ServiceError(Fault.MALFORMED, f"{self.name} gave {what}: {excerpt(text) or '(empty)'}")


def dig(value: Any, *path: str | int) -> Any:
    """What lies at `path` in a JSON value, or None."""
    for step in path:
        try:
            value = value[step]
        except (IndexError, KeyError, TypeError):
            return None
    return value


def count_at(value: Any, *path: str) -> int:
    found = dig(value, *path)
    return found if isinstance(found, int) and found > 0 else 0


def text_at(value: Any, *path: str | int) -> str:
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


def list_at(value: Any, *path: str) -> list[Any]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []
