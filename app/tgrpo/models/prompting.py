"""Putting outside text into a judge's prompt."""

import re
from collections.abc import Mapping, Sequence

from tgrpo.core.records import Question, Rubric
from tgrpo.core.text import digest

_CHAT_MARKUP = re.compile(r"<(?=[|｜]|/?s>|(?:start|end)_of_turn>|/?think>)|\[(?=/?INST\])")
_NO_RUBRICS = "None are given: judge by how correct, complete and clear an answer is."
_REFERENCES = "Each of these is known to be right, and other wordings of it are too:"
_SECTIONS = "A section ends only at the line that repeats its opening mark. All before that is its text."


def rubric_line(rubric: Rubric) -> str:
    points = "" if rubric.points is None else f"{rubric.points:+g} points"
    labels = ", ".join(filter(None, (rubric.importance, rubric.dimension, points)))
    return (f"[{labels}] " if labels else "") + (f"{rubric.title}: " if rubric.title else "") + rubric.description


def numbered(rubrics: Sequence[Rubric]) -> str:
    lines = [f"{number}. {rubric_line(rubric)}" for number, rubric in enumerate(rubrics, 1)]
    return "\n".join(lines) or _NO_RUBRICS


def about(question: Question, *, with_references: bool) -> dict[str, str]:
    """Returns what a judge is told of a question, by section."""
    parts = {"question": question.query, "rubrics": numbered(question.rubrics)}
    if with_references and question.answers:
        listed = "\n".join(f"- {answer}" for answer in question.answers)
        parts["reference answers"] = f"{_REFERENCES}\n{listed}"
    return parts


def sections(parts: Mapping[str, str]) -> str:
    """Returns texts between marks that none of them can contain, since the mark is a hash of them all.

    Stored results are keyed by this text, so it must not change.
    """
    mark = digest(list(parts.values()))
    blocks = (_section(name, text, mark) for name, text in parts.items())
    return f"Only lines that carry the mark {mark} open or close a section.\n\n" + "\n\n".join(blocks)


def cacheable_sections(parts: Mapping[str, str]) -> str:
    """Does the same with a mark for each text, a hash of it alone, so that prompts that begin alike share a prefix."""
    blocks = (_section(name, text, digest(text)) for name, text in parts.items())
    return "\n\n".join([_SECTIONS, *blocks])


def _section(name: str, text: str, mark: str) -> str:
    return f"[{name} {mark}]\n{without_chat_markup(text)}\n[end of {name} {mark}]"


def without_chat_markup(text: str) -> str:
    """Breaks up chat templates' special tokens, since self-hosted servers read them wherever they stand."""
    return _CHAT_MARKUP.sub(r"\g<0> ", text)
