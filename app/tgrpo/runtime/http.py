"""HTTP to one outside service, with failures sorted into faults."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from typing import Any

import anyio
import httpx
import orjson

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.open_files import TOO_MANY_FILES, has_too_many_files
from tgrpo.core.scrubbing import scrub
from tgrpo.core.text import excerpt
from tgrpo.core.values import dig
from tgrpo.runtime.calls import caller, timed_out
from tgrpo.runtime.closing import close_at_the_end
from tgrpo.runtime.faults import error_for

MAX_REPLY_BYTES = 20 * 2**20
_tls = cache(httpx.create_ssl_context)
# A snippet cut mid-emoji holds half a surrogate pair, which is not valid text. The group matches what must stay.
_HALF_A_PAIR = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_ERROR_FIELDS = (  # where services explain an error. Other fields may echo the request, which proves nothing.
    *("error", "errors", "detail", "details", "metadata", "base_resp", "innererror", "message", "msg", "status_msg"),
    *("code", "type", "error_type", "name", "status", "param", "loc", "raw", "reason", "limit_source"),
)


@dataclass(frozen=True)
class Reply:
    """What a service sent back."""

    http_status: int
    headers: Mapping[str, str]
    text: str

    @cached_property
    def json(self) -> dict[str, Any]:
        """The body's object, or an empty one. Gemini wraps its errors in a list."""
        try:
            value = orjson.loads(_HALF_A_PAIR.sub(lambda found: found[1] or "?", self.text))
        except ValueError:
            return {}
        value = value[0] if isinstance(value, list) and dig(value, 0, "error") else value
        return value if isinstance(value, dict) else {}

    @cached_property
    def status(self) -> int:
        """The HTTP status, or else that of an error inside a 200, as gateways send once they have begun to answer."""
        body = self.json
        error = body.get("error") or dig(body, "choices", 0, "error")
        if not 200 <= self.http_status < 300:
            return self.http_status
        for code in (dig(error, "code"), dig(error, "status"), body.get("code"), body.get("statusCode")):
            if re.fullmatch(r"[45]\d\d", str(code)):
                return int(str(code))
        if not error and not dig(body, "base_resp", "status_code"):
            return self.http_status
        named = (("rate.?limit", 429), ("authentication|api.key", 401), ("invalid.request|context|filter|flagged", 400))
        return next((status for words, status in named if re.search(words, self.complaint, re.IGNORECASE)), 502)

    @cached_property
    def complaint(self) -> str:
        """The service's own words about an error."""
        if not self.json:
            return self.text[:600]
        return " ".join(_explanations([self.json, dig(self.json, "choices", 0)], depth=8))[:4000]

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


def _explanations(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, dict | list):
        for inner in map(value.get, _ERROR_FIELDS) if isinstance(value, dict) else value:
            yield from _explanations(inner, depth - 1)


class Endpoint:
    """One service's connections, with its key, proxy and timeout."""

    def __init__(
        self, name: str, *, settings: str, headers: Mapping[str, str], proxy: str = "", timeout: float | None
    ) -> None:
        """`settings` names the variables to check when the service turns us away.

        `timeout` is the usual one, which a run's settings may change. With None, the caller watches the time.
        """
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
        received, timeout = bytearray(), self._timeout and caller.get().timing.timeout(self._timeout)
        try:
            with anyio.fail_after(timeout):
                async with client.stream(method, url, content=content, params=params, headers=headers) as response:
                    async for chunk in response.aiter_bytes():
                        received += chunk
                        if len(received) > MAX_REPLY_BYTES:
                            break
        except TimeoutError:
            raise timed_out(self.name, timeout or 0, had_begun=bool(received)) from None
        except httpx.HTTPError as error:
            if has_too_many_files(error):
                raise ServiceError(Fault.TRANSIENT, TOO_MANY_FILES) from None
            cause = scrub(str(error)) or type(error).__name__
            advice = f"Check the network, and {self._settings}."
            raise ServiceError(Fault.TRANSIENT, f"{self.name} cannot be reached ({cause}). {advice}") from None
        finally:
            self._idle.append(client)
        # A service can echo only the key that it was sent. Any other text of a page or a verdict must stay as it is.
        sent = " ".join([*self._headers.values(), (content or b"").decode()])
        text = scrub(received.decode(response.encoding or "utf-8", errors="replace"), within=sent)
        return Reply(response.status_code, response.headers, text)

    def _new_client(self) -> httpx.AsyncClient:
        timeout = httpx.Timeout(None, connect=20)
        client = httpx.AsyncClient(
            headers=self._headers, proxy=self._proxy or None, verify=_tls(), trust_env=False, timeout=timeout
        )
        close_at_the_end(client.aclose)
        return client

    def check(self, reply: Reply) -> Reply:
        """Returns a reply that succeeded, and raises for any other."""
        if 200 <= reply.status < 300:
            return reply
        inside = "" if reply.status == reply.http_status else f" with error {reply.status} inside"
        message = f"{self.name} answered HTTP {reply.http_status}{inside}: {excerpt(scrub(reply.text))}"
        raise error_for(reply.status, reply.complaint, message, self._settings, reply.retry_after)

    def malformed(self, what: str, text: str) -> ServiceError:
        return ServiceError(Fault.MALFORMED, f"{self.name} gave {what}: {excerpt(text) or '(empty)'}")
