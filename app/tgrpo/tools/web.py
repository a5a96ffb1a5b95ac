"""Web search: DeepSeek, Serper and SearXNG."""

from abc import ABC, abstractmethod
from typing import Any

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Source
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import ToolSettings
from tgrpo.core.settings.environment import Environment, bearer
from tgrpo.core.values import text_at
from tgrpo.runtime.calls import paid_call, record
from tgrpo.runtime.http import Endpoint, Reply
from tgrpo.tools.provider_check import ProviderCheck

KNOWN_QUERY = "moon"
_TIMEOUT = 30


class WebSearch(ABC):
    """A provider says how to send a query, and where its reply keeps the hits."""

    list_key = "results"
    omits_empty_list = False
    url_key = "url"
    text_keys: tuple[str, ...] = ("snippet",)

    def __init__(self, name: str, variables: str, headers: dict[str, str], proxy: str) -> None:
        self.endpoint = Endpoint(name, settings=variables, headers=headers, proxy=proxy, timeout=_TIMEOUT)
        self._provider = ProviderCheck(
            lambda: self._hits(KNOWN_QUERY, 1), "This query could not be searched. Try other words."
        )

    @abstractmethod
    async def send(self, query: str, count: int) -> Reply: ...

    async def search(self, query: str, count: int) -> list[Source]:
        return await self._provider.attempt(lambda: self._hits(query, count))

    async def _hits(self, query: str, count: int) -> list[Source]:
        async def attempt() -> list[Source]:
            reply = self.endpoint.check(await self.send(query, count))
            record("search", Usage(calls=1))
            items = reply.json.get(self.list_key)
            if items is None and (
                self.list_key in reply.json or (self.omits_empty_list and reply.text.startswith("{"))
            ):
                return []
            if not isinstance(items, list):
                raise self.endpoint.malformed(f'no "{self.list_key}" list', reply.text)
            return [self._source(item) for item in items if isinstance(item, dict)][:count]

        return await paid_call("search", attempt, endpoint=self.endpoint.name)

    def _source(self, item: dict[str, Any]) -> Source:
        text = next(filter(None, (text_at(item, key) for key in self.text_keys)), "")
        date = text_at(item, "date") or text_at(item, "publishedDate")
        return Source(title=text_at(item, "title"), url=text_at(item, self.url_key), text=text, date=date)


class DeepSeekSearch(WebSearch):
    """DeepSeek's search endpoint."""

    text_keys = ("snippet", "summary")

    def __init__(self, settings: ToolSettings, environment: Environment) -> None:
        self.url = environment.deepseek_search_url
        variables, headers = "DEEPSEEK_API_KEY and DEEPSEEK_SEARCH_URL", bearer(environment.deepseek_api_key)
        super().__init__("DeepSeek search", variables, headers, environment.deepseek_search_proxy)

    async def send(self, query: str, count: int) -> Reply:
        return await self.endpoint.send(self.url, body={"query": query[:128], "count": count, "need_content": False})


class SerperSearch(WebSearch):
    """Google's results through Serper."""

    list_key, url_key, omits_empty_list = "organic", "link", True

    def __init__(self, settings: ToolSettings, environment: Environment) -> None:
        self.url = environment.tgrpo_serper_url
        headers = {"X-API-KEY": environment.serper_api_key.get_secret_value()}
        super().__init__("Serper", "SERPER_API_KEY", headers, environment.tgrpo_serper_proxy)

    async def send(self, query: str, count: int) -> Reply:
        return await self.endpoint.send(self.url, body={"q": query[:400], "num": count})


class SearxngSearch(WebSearch):
    """A SearXNG server that allows JSON replies."""

    text_keys = ("content",)

    def __init__(self, settings: ToolSettings, environment: Environment) -> None:
        self.url = environment.tgrpo_searxng_url.rstrip("/").removesuffix("/search") + "/search"
        variables = "TGRPO_SEARXNG_URL, and that search.formats in its settings.yml lists json"
        super().__init__("SearXNG", variables, {}, environment.tgrpo_searxng_proxy)

    async def send(self, query: str, count: int) -> Reply:
        # A leading "!!" would make SearXNG redirect, and "!" or ":" would choose engines or a language.
        words = " ".join(word.lstrip("!:") for word in query[:400].split())
        reply = await self.endpoint.send(self.url, params={"q": words, "format": "json"})
        if not reply.json.get("results") and (down := reply.json.get("unresponsive_engines")):
            raise ServiceError(Fault.TRANSIENT, f"SearXNG found nothing, and some of its engines are down: {down}")
        return reply
