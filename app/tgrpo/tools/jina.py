"""Pages through Jina Reader. Workers never fetch an address of the policy's choosing themselves."""

import re

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Source
from tgrpo.core.schema import Usage
from tgrpo.core.settings.environment import Environment, bearer
from tgrpo.core.text import excerpt
from tgrpo.core.values import text_at
from tgrpo.runtime.calls import paid_call, record
from tgrpo.runtime.http import Endpoint
from tgrpo.tools.addresses import web_address
from tgrpo.tools.provider_check import ProviderCheck

KNOWN_PAGE = "https://example.com/"
_UNREAD = re.compile(r"Target URL returned error|requiring CAPTCHA", re.IGNORECASE)
_WALL_TITLE = re.compile(
    r"(just a moment|attention required! \| cloudflare|access denied|are you a (robot|human)|robot check"
    r"|(human|security) verification|verify(ing)? you are human|checking your browser.*|403 forbidden|安全验证)\W*",
    re.IGNORECASE,
)
_LONGEST_WALL = 3000


class JinaReader:
    """Reads web pages, and tells a dead page from an outage of Jina."""

    def __init__(self, environment: Environment) -> None:
        self._base = environment.jina_reader_base_url.rstrip("/")
        self._endpoint = Endpoint(
            "Jina Reader",
            settings="JINA_API_KEY and JINA_READER_BASE_URL",
            headers=bearer(environment.jina_api_key) | {"Accept": "application/json"},
            proxy=environment.jina_reader_proxy or environment.jina_reader_https_proxy or environment.jina_https_proxy,
            timeout=60,
        )
        self._provider = ProviderCheck(
            lambda: self._page(KNOWN_PAGE, {"X-No-Cache": "true"}), "The page could not be read."
        )

    async def read(self, url: str) -> Source:
        address = web_address(url)
        return await self._provider.attempt(lambda: self._page(address, {}))

    async def _page(self, address: str, headers: dict[str, str]) -> Source:
        return await paid_call("reader", lambda: self._fetch(address, headers), endpoint=self._base)

    async def _fetch(self, address: str, headers: dict[str, str]) -> Source:
        reply = await self._endpoint.send(f"{self._base}/{address}", headers=headers)
        if 403 <= reply.status < 500 and reply.status not in (407, 408, 429):  # Jina could not get the page
            raise ServiceError(Fault.REJECTED, f"Jina Reader answered HTTP {reply.status}: {excerpt(reply.text)}")
        self._endpoint.check(reply)
        record("reader", Usage(calls=1))
        if isinstance(data := reply.json.get("data"), dict):
            title, notes, content = (text_at(data, key) for key in ("title", "warning", "content"))
        else:  # a mirror may ignore Accept
            notes, mark, content = reply.text.partition("Markdown Content:")
            title = "".join(re.findall(r"^Title: (.*)", notes, re.MULTILINE)[:1])
            content = content if mark else reply.text
        if not _is_the_page(title, notes, content):
            raise ServiceError(Fault.REJECTED, f"Jina Reader found nothing at {address}.")
        return Source(title=title, url=address, text=content)


def _is_the_page(title: str, notes: str, content: str) -> bool:
    """Returns False for an empty page, a site's error, or a wall against robots, all of which come with status 200."""
    warnings = "\n".join(line for line in notes.splitlines() if not line.startswith(("Title:", "URL Source:")))
    is_wall = len(content) < _LONGEST_WALL and _WALL_TITLE.fullmatch(title.strip())
    return bool(content.strip()) and not is_wall and not _UNREAD.search(warnings)
