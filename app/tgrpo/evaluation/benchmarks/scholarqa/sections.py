"""A cited report as ScholarQA reads it: sections, each with the sources that it cites."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tgrpo.agents.tasks.citing import with_bracketed_ids
from tgrpo.core.records import Entry

_SOURCE = re.compile(r"(?:Title: (.*)\n?)?(?:URL: .*\n?)?(?:Search Snippet:|Snippet:|Content:)?\s*((?s:.*))")
_BRACKETED = re.compile(r"\[([^\[\]\n]{1,200})\]")


@dataclass(frozen=True)
class Reference:
    """What the judge is shown of a cited source."""

    text: str
    is_title_only: bool  # such a source earns half credit


@dataclass(frozen=True)
class Section:
    """A stretch of the report, with its real sources by id."""

    text: str
    references: dict[str, Reference]


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).lower()


def _reference(source: str, section: str) -> Reference:
    """A snippet that only repeats the title, or that the section itself holds, proves no more than the title does."""
    title, snippet = _SOURCE.findall(source)[0]
    if _letters(snippet) in _letters(section) or _letters(snippet) == _letters(title):
        return Reference(f"Only its title is known: {title}", is_title_only=True)
    return Reference(snippet, is_title_only=False)


def _section_texts(answer: str) -> Iterator[str]:
    """Yields what stands under each heading. Before the first heading, each paragraph is a section."""
    opening, *headed = re.split(r"(?:\A|\n\n)#.*", answer)
    yield from filter(None, map(str.strip, [*opening.split("\n\n"), *headed]))


def sections_of(entry: Entry) -> list[Section]:
    sections = []
    for text in map(with_bracketed_ids, _section_texts(entry.answer)):
        real = (name for name in dict.fromkeys(_BRACKETED.findall(text)) if name in entry.sources)
        sections.append(Section(text, {name: _reference(entry.sources[name], text) for name in real}))
    return sections
