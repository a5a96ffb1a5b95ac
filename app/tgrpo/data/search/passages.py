"""Cutting a document into passages, each of which knows its heading and its page."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

PASSAGE_CHARS = 600
_BREAKS = (re.compile(r"\n\s*\n"), re.compile(r"[.!?]\s|[。！？\n]|\},"), re.compile(r"\s"), re.compile(","))
_STRUCTURE = re.compile(
    r"(?:^|(?<=\f))(?: {0,3}(?P<fence>`{3,}+(?![^\n\f]*`)|~{3,}+)(?P<info>[^\n\f]*)"
    r"|(?P<level>#{1,6})[ \t]+(?P<heading>\S[^\n\f]*))|\f",
    re.M,
)
_CLOSING_MARKS = re.compile(r"\s+#+$")
_PARAGRAPH_END = re.compile(r"\n\s*\n")
_TABLE_HEAD = re.compile(r"^(\|[^\n]{1,400})\n\|[ :|-]+\n", re.M)
_LONGEST_HEADING = 120


@dataclass(frozen=True)
class Passage:
    """A span of a document, as a search shows it."""

    start: int
    end: int
    text: str  # rows from the middle of a table come under its header
    heading: str  # with those above it
    page: int  # from 1, or 0 if the document has no pages


def passage_spans(text: str, size: int = PASSAGE_CHARS) -> Iterator[tuple[int, int]]:
    """Yields spans of at most `size` characters, each ending at a paragraph, sentence or word where one is near."""
    start = 0
    while start < len(text):
        end = min(start + size, len(text))
        if end < len(text):
            breaks = (list(pattern.finditer(text, start + size // 2, end)) for pattern in _BREAKS)
            end = next((found[-1].end() for found in breaks if found), end)
        yield start, end
        start = end


def passages_of(text: str, size: int = PASSAGE_CHARS) -> Iterator[Passage]:
    """Yields all of a document's text but blanks. No passage crosses a heading or a page's end."""
    for start, end, heading, page in _sections(text):
        section, table_head = text[start:end], ""
        for first, last in _even_spans(section, size):
            own = section[first:last].strip()
            table_head = table_head if own.startswith("|") and not _TABLE_HEAD.match(own) else ""
            if own:
                yield Passage(start + first, start + last, table_head + own, heading, page)
            table_head = next((f"{head}\n" for head in reversed(_TABLE_HEAD.findall(own + "\n"))), table_head)


def _sections(text: str) -> Iterator[tuple[int, int, str, int]]:
    """A heading with nothing under it but the next heading opens that one's section."""
    start, body, page, fence, headings = 0, 0, int("\f" in text), "", dict[int, str]()
    for mark in _STRUCTURE.finditer(text):
        if mark["fence"]:
            closes = mark["fence"].startswith(fence) and not mark["info"].strip()
            fence = mark["fence"] if not fence else "" if closes else fence
        elif not (fence and mark["heading"]):
            if mark[0] == "\f" or text[body : mark.start()].strip():
                yield start, mark.start(), " > ".join(headings.values()), page
                start = mark.start()
            body, page = mark.end(), page + (mark[0] == "\f")
            if mark["heading"]:
                headings = {level: name for level, name in headings.items() if level < len(mark["level"])}
                headings[len(mark["level"])] = _CLOSING_MARKS.sub("", mark["heading"][:_LONGEST_HEADING].rstrip())
    yield start, len(text), " > ".join(headings.values()), page


def _even_spans(text: str, size: int) -> Iterator[tuple[int, int]]:
    """Keeps short paragraphs together, and cuts a long one into parts of about one length."""
    start = end = 0
    for stop in [*(found.end() for found in _PARAGRAPH_END.finditer(text)), len(text)]:
        if stop - start > size and end - start > size // 3:
            yield start, end
            start = end
        while stop - start > size:
            share = (stop - start) // math.ceil((stop - start) / size)
            _, length = next(passage_spans(text[start : start + 2 * size], min(share * 5 // 4, size)))
            yield start, start + length
            start += length
        end = stop
    if end > start:
        yield start, end
