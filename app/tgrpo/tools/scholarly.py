"""Semantic Scholar's two searches as tools: for passages of papers, and for papers by title and abstract."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Observation, Source
from tgrpo.core.schema import Usage
from tgrpo.core.settings.environment import Environment
from tgrpo.core.values import dig, text_at
from tgrpo.runtime.calls import paid_call, record
from tgrpo.runtime.http import Endpoint
from tgrpo.tools.base import Tool, ToolContext, WrongArguments
from tgrpo.tools.observations import show_hits
from tgrpo.tools.provider_check import ProviderCheck
from tgrpo.tools.web import KNOWN_QUERY

_YEARS = re.compile(r"\d{4}(-(\d{4})?)?|-\d{4}", re.ASCII)
_ARGUMENTS = {
    "properties": {
        "query": {"type": "string"},
        "year": {"type": "string", "description": "such as 2020, 2015-2020, 2015- or -2015"},
        "fields_of_study": {"type": "string", "description": "such as Medicine,Biology"},
    },
    "required": ["query"],
}


def _address_of(paper: object) -> str:
    """A snippet comes without a link. Semantic Scholar forwards this address to the paper's page."""
    number = dig(paper, "corpusId")
    return text_at(paper, "url") or (f"https://api.semanticscholar.org/CorpusID:{number}" if number else "")


def _snippet(item: object) -> Source:
    paper = dig(item, "paper")
    return Source(title=text_at(paper, "title"), url=_address_of(paper), text=text_at(item, "snippet", "text"))


def _paper(item: object) -> Source:
    text, year = text_at(item, "abstract") or text_at(item, "tldr", "text"), str(dig(item, "year") or "")
    return Source(title=text_at(item, "title"), url=_address_of(item), text=text, date=year)


_READERS: dict[str, Callable[[object], Source]] = {"snippet": _snippet, "paper": _paper}


class SemanticScholar:
    """The Academic Graph API. Both searches draw on one rate limit."""

    def __init__(self, environment: Environment) -> None:
        key, self.url = environment.s2_api_key.get_secret_value(), environment.tgrpo_scholar_url.rstrip("/")
        self._endpoint = Endpoint(
            "Semantic Scholar",
            settings="S2_API_KEY and TGRPO_SCHOLAR_URL",
            headers={"x-api-key": key} if key.upper() not in ("", "EMPTY") else {},
            proxy=environment.tgrpo_scholar_proxy,
            timeout=60,
        )
        excuse = "This query could not be searched. Try other words, or no filter."
        probes = {kind: partial(self._hits, kind, {"query": KNOWN_QUERY, "limit": "1"}) for kind in _READERS}
        self._providers = {kind: ProviderCheck(probe, excuse) for kind, probe in probes.items()}

    async def find(self, kind: str, query: str, count: int, filters: Mapping[str, str]) -> list[Source]:
        parameters = {"query": query[:400], "limit": str(count), **filters}
        if kind == "paper":  # a hyphenated word would match no paper
            parameters |= {"query": query[:400].replace("-", " "), "fields": "title,abstract,tldr,year,url,corpusId"}
        return (await self._providers[kind].attempt(partial(self._hits, kind, parameters)))[:count]

    async def _hits(self, kind: str, parameters: Mapping[str, str]) -> list[Source]:
        async def attempt() -> list[Source]:
            reply = await self._endpoint.send(f"{self.url}/{kind}/search", params=parameters)
            if reply.status == 403:  # its only word is "Forbidden"
                raise ServiceError(
                    Fault.FATAL, "Semantic Scholar refused the key. Check S2_API_KEY, or leave it empty."
                )
            found = self._endpoint.check(reply).json
            record("scholar", Usage(calls=1))
            if found.get("data") is None and found.keys() & {"data", "total", "retrievalVersion"}:
                return []
            if not isinstance(found.get("data"), list):
                raise self._endpoint.malformed('no "data" list', reply.text)
            return [source for source in map(_READERS[kind], found["data"]) if source.title or source.text]

        return await paid_call("scholar", attempt, endpoint=self.url)


def _filters(asked: Mapping[str, Any]) -> dict[str, str]:
    if unknown := sorted(asked.keys() - _ARGUMENTS["properties"]):
        raise WrongArguments(f"It has no argument {unknown[0]}.")
    year = "".join(str(asked.get("year") or "").replace("–", "-").split())
    if year and not _YEARS.fullmatch(year):
        raise WrongArguments("Write year as 2020, 2015-2020, 2015- or -2015.")
    given = asked.get("fields_of_study") or []
    fields = ",".join(str(name).strip() for name in (given if isinstance(given, list) else str(given).split(",")))
    return {name: value for name, value in (("year", year), ("fieldsOfStudy", fields[:400])) if value}


async def _search(kind: str, context: ToolContext, asked: dict[str, Any]) -> Observation:
    if not asked["query"].strip():
        raise WrongArguments("The query is empty.")
    hits = await context.papers.find(kind, asked["query"], context.settings.results, _filters(asked))
    return show_hits(hits, context.settings.max_result_chars)


def _tool(kind: str, description: str) -> Tool:
    return Tool(
        f"{kind}_search", description, _ARGUMENTS, partial(_search, kind), is_cached=True, caches_failures=False
    )


SNIPPET_SEARCH = _tool("snippet", "Returns passages from the text of scientific papers.")
PAPER_SEARCH = _tool("paper", "Returns the title, year and abstract of scientific papers, found by keywords.")
