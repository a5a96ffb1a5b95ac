"""The research task with citations: each source gets an id, and the answer cites it with `<cite>`."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tgrpo.agents.tasks.base import Task
from tgrpo.agents.tasks.format_rules import read_entry
from tgrpo.agents.tasks.research import RESEARCH_PROMPT
from tgrpo.core.records import Entry, Message
from tgrpo.models.tags import BROWSE, SEARCH, STOP

SYSTEM_PROMPT = f"""{RESEARCH_PROMPT}
Every snippet and page has an id. In the report, wrap each claim that rests on a source in a citation: \
<cite id="S1">the claim</cite>, or <cite id="S1,S4">the claim</cite> for several. Cite only ids that a tool returned."""
_OPENING = re.compile(r"<(snippet|webpage)>")
_SOURCE = re.compile(r"<(?:snippet|webpage) id=(\w+)>(.*?)(?=</?(?:snippet|webpage|tool_output)\b|\Z)", re.DOTALL)
_CITATION = re.compile(r"<cite\s++ids?\s*+=\s*+([^<>]*+)>((?:(?!<cite\b).)*?)</cite>", re.DOTALL)


@dataclass(frozen=True)
class Claim:
    """A stretch of an answer, and the ids of the sources that it cites."""

    text: str
    ids: tuple[str, ...] = ()


def _sources(response: Sequence[Message]) -> dict[str, str]:
    """Returns each source's text by id. Only tool results are read, so the policy cannot forge one."""
    results = (message.content for message in response if message.role == "tool")
    return {name: text.strip() for result in results for name, text in _SOURCE.findall(result)}


def number_sources(result: str, earlier: Sequence[Message]) -> str:
    numbers = itertools.count(len(_sources(earlier)) + 1)
    return _OPENING.sub(lambda tag: f"<{tag[1]} id=S{next(numbers)}>", result)


def read_cited(response: Sequence[Message], opening: str, tools: Sequence[str] = (SEARCH, BROWSE)) -> Entry:
    """Reads a response with its sources."""
    return read_entry(response, opening, tools).model_copy(update={"sources": _sources(response)})


def claims_in(answer: str) -> list[Claim]:
    """Returns each cited span, and each stretch between them that holds a word."""
    claims, position = [], 0
    for citation in _CITATION.finditer(answer):
        ids = tuple(dict.fromkeys(re.findall(r"[\w-]+", citation[1])))
        claims += [Claim(answer[position : citation.start()].strip()), Claim(citation[2].strip(), ids)]
        position = citation.end()
    return [claim for claim in (*claims, Claim(answer[position:].strip())) if re.search(r"\w", claim.text)]


def with_bracketed_ids(answer: str) -> str:
    """Returns an answer with each citation written as its text and then [id], before any closing punctuation."""

    def bracketed(citation: re.Match[str]) -> str:
        claim = citation[2].strip()
        stop = claim[-1] if claim.endswith(tuple(".!?,")) else ""
        ids = "".join(f"[{name}]" for name in re.findall(r"[\w-]+", citation[1]))
        return f"{claim.removesuffix(stop)} {ids}{stop}"

    return _CITATION.sub(bracketed, answer)


CITING = Task(
    SYSTEM_PROMPT, read_cited, tools=(SEARCH, BROWSE), stop=STOP, label=number_sources, thinks=True, cites=True
)
