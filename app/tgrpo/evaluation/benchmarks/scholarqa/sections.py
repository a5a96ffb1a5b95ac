"""A cited report as ScholarQA reads it: sections, each with the sources that it cites."""

import re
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


def sections_of(entry: Entry) -> list[Section]:
    """Returns what stands under each heading. Before the first heading, each paragraph is a section."""
    opening, *headed = re.split(r"(?:\A|\n\n)#.*", entry.answer)
    texts = [with_bracketed_ids(text.strip()) for text in [*opening.split("\n\n"), *headed] if text.strip()]
    sections = []
    for text in texts:
        real = (name for name in dict.fromkeys(_BRACKETED.findall(text)) if name in entry.sources)
        sections.append(Section(text, {name: _reference(entry.sources[name], text) for name in real}))
    return sections
