"""Web search: DeepSeek, Serper and SearXNG."""

from collections.abc import Awaitable, Callable
from typing import Any

from app.errors import Fault, ServiceError
from app.records import Usage
from app.services.calls import paid_call, record
from app.services.http import Endpoint, Reply, text_at
from app.settings.environment import Environment, bearer
from app.tasks.observations import Source
from app.tools.base import Unusable

_TIMEOUT = 30


class DeepSeekSearch:
    def __init__(self, environment: Environment) -> None:
        self._url = environment.deepseek_search_url
        self._endpoint = Endpoint(
            "DeepSeek search",
            settings="DEEPSEEK_API_KEY and DEEPSEEK_SEARCH_URL",
            headers=bearer(environment.deepseek_api_key),
            proxy=environment.deepseek_search_proxy,
            timeout=_TIMEOUT,
        )

    async def search(self, query: str, count: int) -> list[Source]:
        body = {"query": query[:128], "count": count, "need_content": False}
        items = await _results(self._endpoint, lambda: self._endpoint.send(self._url, body=body), "results")
        return [_source(item, "url", "snippet", "summary") for item in items[:count]]


class SerperSearch:
    def __init__(self, environment: Environment) -> None:
        self._url = environment.tgrpo_serper_url
        self._endpoint = Endpoint(
            "Serper",
            settings="SERPER_API_KEY",
            headers={"X-API-KEY": environment.serper_api_key.get_secret_value()},
            proxy=environment.tgrpo_serper_proxy,
            timeout=_TIMEOUT,
        )

    async def search(self, query: str, count: int) -> list[Source]:
        body = {"q": query[:400], "num": count}
        items = await _results(self._endpoint, lambda: self._endpoint.send(self._url, body=body), "organic")
        return [_source(item, "link", "snippet") for item in items[:count]]


class SearxngSearch:
    def __init__(self, environment: Environment) -> None:
        self._url = environment.tgrpo_searxng_url.rstrip("/").removesuffix("/search") + "/search"
        self._endpoint = Endpoint(
            "SearXNG",
            settings="TGRPO_SEARXNG_URL, and that search.formats in its settings.yml lists json",
            headers={},
            proxy=environment.tgrpo_searxng_proxy,
            timeout=_TIMEOUT,
        )

    async def search(self, query: str, count: int) -> list[Source]:
        async def send() -> Reply:
            # A leading "!!" would make SearXNG redirect, and "!" or ":" would choose engines or a language.
            words = " ".join(word.lstrip("!:") for word in query[:400].split())
            reply = await self._endpoint.send(self._url, params={"q": words, "format": "json"})
            if not reply.json.get("results") and (down := reply.json.get("unresponsive_engines")):
                raise ServiceError(Fault.PASSING, f"SearXNG found nothing because its engines are down: {down}")
            return reply

        return [_source(item, "url", "content") for item in (await _results(self._endpoint, send, "results"))[:count]]


async def _results(endpoint: Endpoint, send: Callable[[], Awaitable[Reply]], key: str) -> list[Any]:
    async def attempt() -> list[Any]:
        reply = endpoint.check(await send())
        record("search", Usage(calls=1))
        if not isinstance(items := reply.json.get(key), list):
            raise endpoint.malformed(f'no "{key}" list', reply.text)
        return [item for item in items if isinstance(item, dict)]

    try:
        return await paid_call("search", attempt)
    except ServiceError as error:
        if error.fault is Fault.REJECTED:
            raise Unusable("The search engine refused this query. Try other words.") from None
        raise


def _source(item: dict[str, Any], url: str, *texts: str) -> Source:
    text = next(filter(None, (text_at(item, key) for key in texts)), "")
    date = text_at(item, "date") or text_at(item, "publishedDate")
    return Source(title=text_at(item, "title"), url=text_at(item, url), text=text, date=date)
