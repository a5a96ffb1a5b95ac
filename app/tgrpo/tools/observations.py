"""How a tool's result is shown to the policy."""

import itertools
import re
from collections.abc import Sequence

from tgrpo.core.records import Observation, Source
from tgrpo.core.text import cut_middle, excerpt, valid_text
from tgrpo.tools.paging import address_at, part_end, room_for_text

_LONGEST_HIT, _LONGEST_TITLE = 8000, 300  # characters
_PAGE = "<webpage>\nTitle: {}\nURL: {}\nContent: {}\n</webpage>"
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


def show_hits(hits: Sequence[Source], limit: int) -> Observation:
    """Shows each search hit whole, unless it is far longer than any passage, and than `limit`."""

    def shown(part: str) -> str:
        return _line(cut_middle(part, max(limit, _LONGEST_HIT)))

    snippets = (_snippet(Source(**{name: shown(part) for name, part in hit})) for hit in hits)
    return Observation(body="\n".join(snippets) or "The search found nothing.")


def show_page(page: Source, limit: int, start: int = 0) -> Observation:
    """Shows about `limit` characters of a page from `start` on, and says how to read on."""
    title, url, length = _line(excerpt(page.title, _LONGEST_TITLE)), _line(page.url), len(page.text.rstrip())
    if start and start >= length:
        return show_failure(f"The page has only {length} characters.")
    fits = not start and length + len(title) + len(url) + len(_PAGE.format("", "", "")) <= limit
    end = length if fits else part_end(page.text, start, room_for_text(title, url, limit))
    numbers = itertools.count(page.text.count("\f", 0, start) + 2)
    text = escape_tags(re.sub("\f", lambda _: f"\n[Page {next(numbers)}]\n", page.text[start:end]).strip())
    if end < length:
        text += f"\n[Characters {start} to {end} of {length}. To read on, browse {address_at(url, end)}]"
    elif start:
        text += f"\n[Characters {start} to {length}, the end.]"
    return Observation(body=_PAGE.format(title, url, text))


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
