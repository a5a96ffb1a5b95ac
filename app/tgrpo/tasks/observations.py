"""How a tool's result is shown to the policy."""

import re
from collections.abc import Sequence

from tgrpo.schema import Record
from tgrpo.text import common_cap, cut_middle

LAST_CALL_NOTICE = "No tool calls are left. Think, then write your final answer."
_SMALLEST_HIT = 150  # characters; where hits are kept apart, those that would get fewer are left out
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


def _snippet(hit: Source, cap: int | None = None) -> str:
    title, url, text, date = (
        _line(part) if cap is None else " ".join(cut_middle(_line(part), cap).split())
        for part in (hit.title, hit.url, hit.text, hit.date)
    )
    lines = [f"Title: {title}", f"URL: {url}", f"Search Snippet: {text}", *([f"Date: {date}"] if hit.date else [])]
    return "\n".join(["<snippet>", *lines, "</snippet>"])


def show_hits(hits: Sequence[Source], limit: int, *, apart: bool = False) -> Observation:
    """Shows search hits in `limit` characters. The middle of them all is cut, or with `apart`, that of each."""
    cap = None
    if apart:
        hits = hits[: max(limit // _SMALLEST_HIT, 1)]
        frames = sum(len(_snippet(hit, 0)) + 1 for hit in hits)
        sizes = [len(_line(part)) for hit in hits for part in (hit.title, hit.url, hit.text, hit.date)]
        cap = common_cap(sizes, limit - frames)
    return Observation(
        body=cut_middle("\n".join(_snippet(hit, cap) for hit in hits), limit) or "The search found nothing."
    )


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
