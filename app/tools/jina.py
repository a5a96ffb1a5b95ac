"""Pages through Jina Reader. Workers never fetch an address of the policy's choosing themselves."""

import re
from urllib.parse import quote, urlsplit

from app.errors import Fault, ServiceError
from app.records import Usage
from app.services.calls import paid_call, record
from app.services.http import Endpoint, text_at
from app.settings.environment import Environment, bearer
from app.tasks.observations import Source
from app.tools.base import Unusable

KNOWN_PAGE = "https://example.com/"
_DEAD = re.compile(r"Target URL returned error[^\n]*")


class JinaReader:
    def __init__(self, environment: Environment) -> None:
        self._base = environment.jina_reader_base_url.rstrip("/")
        self._endpoint = Endpoint(
            "Jina Reader",
            settings="JINA_API_KEY and JINA_READER_BASE_URL",
            headers=bearer(environment.jina_api_key) | {"Accept": "application/json"},
            proxy=environment.jina_reader_proxy,
            timeout=60,
        )

    async def read(self, url: str) -> Source:
        address = web_address(url)
        try:
            return await paid_call("reader", lambda: self._fetch(address))
        except ServiceError as error:
            if error.fault is not Fault.PASSING:
                raise
            outage = error
        # Some pages always make the reader fail. Only a page that is known to work tells them from an outage.
        try:
            await paid_call("reader", lambda: self._fetch(KNOWN_PAGE))
        except Unusable:
            raise outage from None
        try:
            return await paid_call("reader", lambda: self._fetch(address))
        except ServiceError as error:
            if error.fault is not Fault.PASSING:
                raise
            raise Unusable("The page could not be read.") from None

    async def _fetch(self, address: str) -> Source:
        reply = await self._endpoint.send(f"{self._base}/{address}")
        if reply.status in (403, 404) and not reply.json:  # not Jina's own words, so perhaps a gateway's
            raise ServiceError(Fault.PASSING, f"Jina Reader answered HTTP {reply.status}. Check JINA_READER_BASE_URL.")
        if reply.status in (400, 403, 404, 409, 410, 413, 414, 415, 422, 451):
            record("reader", Usage(errors=1))
            raise Unusable(f"The page could not be read (HTTP {reply.status}).")
        self._endpoint.check(reply)
        record("reader", Usage(calls=1))
        if isinstance(data := reply.json.get("data"), dict):
            title, notes, content = (text_at(data, key) for key in ("title", "warning", "content"))
        else:  # a mirror may ignore Accept
            notes, mark, content = reply.text.partition("Markdown Content:")
            title = "".join(re.findall(r"^Title: (.*)", notes, re.MULTILINE)[:1])
            content = content if mark else reply.text
        if dead := _DEAD.search(notes):
            raise Unusable(dead[0])
        if not content.strip():
            raise Unusable("The page is empty.")
        return Source(title=title, url=address, text=content)


def web_address(url: str) -> str:
    """`url` in a form that can only be a path under the reader's base address."""
    url = (url if "://" in url else f"https://{url}").partition("#")[0]
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and re.fullmatch(r"[\w-]+(\.[\w-]+)+\.?", parts.hostname or "")
    except ValueError:
        usable = False
    if not usable or len(url) > 2000 or re.search(r"/(\.|%2e){2}(/|\?|$)", url, re.IGNORECASE):
        raise Unusable("This is not a web address. Give one full URL.")
    return quote(url, safe="%/:?&=@+,;$!*'()~")
