"""How a tool's result is shown to the policy."""

import re
from collections.abc import Sequence

from tgrpo.core.records import Observation, Source
from tgrpo.core.text import common_cap, cut_middle, valid_text

_SHORTEST_TEXT = 60  # characters; rather than give each hit's text fewer, the last hits are left out
_SOURCE = re.compile(
    r"^<(?:snippet|webpage)\b[^<>]*+>\nTitle: ([^\n]*+)\nURL: [^\n]*+\n(?:Search Snippet|Content): (.*?)(?:^</[sw]|\Z)",
    re.DOTALL | re.MULTILINE,
)
_PROTOCOL_TAG = re.compile(r"<(?=/?(?:think|call_tool|tool_output|answer|snippet|webpage|cite)\b)", re.IGNORECASE)


def escape_tags(text: str) -> str:
    """Returns outside text, with anything that could be read as one of the protocol's tags broken by a space."""
    return _PROTOCOL_TAG.sub("< ", text)


def _line(text: str) -> str:
    return escape_tags(" ".join(text.split()))


def _snippet(hit: Source) -> str:
    lines = [f"Title: {hit.title}", f"URL: {hit.url}", f"Search Snippet: {hit.text}"]
    return "\n".join(["<snippet>", *lines, *([f"Date: {hit.date}"] if hit.date else []), "</snippet>"])


def _shortened(text: str, cap: int) -> str:
    return " ".join(cut_middle(text, cap).split())


def show_hits(hits: Sequence[Source], limit: int) -> Observation:
    """Shows search hits in `limit` characters. Each is cut by itself, and any that find no room are counted."""
    hits = [Source(**{name: _line(part) for name, part in hit}) for hit in hits]
    if len(whole := "\n".join(map(_snippet, hits))) <= limit:
        return Observation(body=whole or "The search found nothing.")
    for count in range(len(hits), 0, -1):
        # An address is of no use in part, so only one that would crowd out the rest is cut.
        shown = [hit.model_copy(update={"url": _shortened(hit.url, limit // 5)}) for hit in hits[:count]]
        notice = [f"[{len(hits) - count} hits left out]"] if count < len(hits) else []
        sizes = [len(part) for hit in shown for part in (hit.title, hit.text, hit.date)]
        frames = len("\n".join([*map(_snippet, shown), *notice])) - sum(sizes)
        if (cap := common_cap(sizes, limit - frames)) >= min(_SHORTEST_TEXT, max(sizes)) and frames <= limit:
            break
    cut = (Source(**{name: part if name == "url" else _shortened(part, cap) for name, part in hit}) for hit in shown)
    return Observation(body="\n".join([*map(_snippet, cut), *notice]))


def show_page(page: Source, limit: int) -> Observation:
    lines = [f"Title: {_line(page.title)}", f"URL: {_line(page.url)}", f"Content: {escape_tags(page.text.strip())}"]
    return Observation(body=cut_middle("\n".join(["<webpage>", *lines, "</webpage>"]), limit))


def show_text(text: str, limit: int) -> Observation:
    """Shows the result of a tool that is neither a search nor a page."""
    whole = escape_tags(valid_text(text).strip())
    return Observation(body=cut_middle(whole, limit) or "The tool returned nothing.")


def show_failure(reason: str) -> Observation:
    """Shows an error that the policy can act on, such as a dead page. A provider's outage is never shown to it."""
    return Observation(body=f"Error: {_line(reason)[:300]}", failed=True)


def sources_in(shown: str) -> list[str]:
    """Returns the title and address of each source in a result."""
    return [f"{title} ({url})" for title, url in re.findall(r"^Title: (.*)\nURL: (.*)$", shown, re.MULTILINE)]


def titled_texts(shown: str) -> list[tuple[str, str]]:
    """Returns the title and the text of each hit or page in a result. Any other result is one text without a title."""
    return _SOURCE.findall(shown) or [("", shown)]
