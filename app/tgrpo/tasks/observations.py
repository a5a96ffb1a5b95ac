"""How a tool's result is shown to the policy."""

import re
from collections.abc import Sequence

from tgrpo.schema import Record
from tgrpo.text import cut_middle

LAST_CALL_NOTICE = "No tool calls are left. Think, then write your final answer."
_PROTOCOL_TAG = re.compile(r"<(?=/?(?:think|call_tool|tool_output|answer|snippet|webpage|cite)\b)", re.IGNORECASE)


class Source(Record):
    """A search hit or a page."""

    title: str
    url: str
    text: str
    date: str = ""


class Observation(Record):
    """A tool's result, as the policy will see it."""

    body: str
    failed: bool = False


def neutralise(text: str) -> str:
    """Returns outside text, with anything that could be read as one of the protocol's tags broken by a space."""
    return _PROTOCOL_TAG.sub("< ", text)


def _line(text: str) -> str:
    return neutralise(" ".join(text.split()))


def show_hits(hits: Sequence[Source], limit: int) -> Observation:
    blocks = []
    for hit in hits:
        lines = [f"Title: {_line(hit.title)}", f"URL: {_line(hit.url)}", f"Search Snippet: {_line(hit.text)}"]
        dated = [*lines, f"Date: {_line(hit.date)}"] if hit.date else lines
        blocks.append("\n".join(["<snippet>", *dated, "</snippet>"]))
    return Observation(body=cut_middle("\n".join(blocks), limit) or "The search found nothing.")


def show_page(page: Source, limit: int) -> Observation:
    lines = [f"Title: {_line(page.title)}", f"URL: {_line(page.url)}", f"Content: {neutralise(page.text.strip())}"]
    return Observation(body=cut_middle("\n".join(["<webpage>", *lines, "</webpage>"]), limit))


def show_text(text: str, limit: int) -> Observation:
    """Shows the result of a tool that is neither a search nor a page."""
    whole = neutralise(text.encode(errors="replace").decode().strip())
    return Observation(body=cut_middle(whole, limit) or "The tool returned nothing.")


def show_failure(reason: str) -> Observation:
    """Shows an error that the policy can act on, such as a dead page. A provider's outage is never shown to it."""
    return Observation(body=f"Error: {_line(reason)[:300]}", failed=True)


def wrap(observation: Observation, *, last: bool) -> str:
    notice = f"{LAST_CALL_NOTICE}\n" if last else ""
    return f"\n<tool_output>\n{observation.body}\n{notice}</tool_output>\n"


def sources_in(shown: str) -> list[str]:
    """Returns the title and address of each source in a result."""
    return [f"{title} ({url})" for title, url in re.findall(r"^Title: (.*)\nURL: (.*)$", shown, re.MULTILINE)]
