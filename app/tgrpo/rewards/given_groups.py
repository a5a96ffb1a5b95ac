"""Groups of answers to rank."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tgrpo.agents.tasks.base import Task
from tgrpo.core.errors import InputError
from tgrpo.core.records import Entry, Question
from tgrpo.core.settings.config import ColumnSettings
from tgrpo.data.conversations import is_conversation, text_of
from tgrpo.data.questions import QuestionReader
from tgrpo.data.rows import Row
from tgrpo.data.shapes import RowReader
from tgrpo.data.tables import column_name
from tgrpo.data.values import as_object, as_text, unquoted

MAX_GROUP = 64
CANDIDATE_COLUMNS = ("answers", "transcripts", "completions", "responses", "candidates")
_NUMBERED = re.compile(r"(answer|response|completion|candidate|output)_?(\d+|_[a-z])")
_LAST_TURN = "\n\nAssistant:"  # in a dialogue written as one text


@dataclass(frozen=True)
class AnswerGroup:
    """A question, and the answers to rank for it."""

    question: Question
    entries: list[Entry]
    has_format: bool  # bare answers have none to check


def answer_groups_from(
    rows: Iterable[Row], task: Task, reader: QuestionReader, *, thinks: bool = True
) -> Iterator[AnswerGroup]:
    """Reads rows of a question with its answers, its whole transcripts, or a chosen and a rejected answer."""
    for number, (where, given) in enumerate(rows):
        row = dict(given)
        column, texts = _take_candidates(row, where, reader.named.answers)
        if not isinstance(texts, list) or not all(text is None or isinstance(text, str) for text in texts):
            raise InputError(f'{where}: "{column}" must be a list of texts.')
        if not 2 <= len(texts) <= MAX_GROUP:
            raise InputError(f'{where}: "{column}" must hold 2 to {MAX_GROUP} texts, not {len(texts)}.')
        has_format = column == "transcripts"
        entries = [
            task.read_transcript(text or "", thinks=thinks)
            if has_format
            else Entry(answer=(text or "").strip(), format="none")
            for text in texts
        ]
        yield AnswerGroup(reader.read(row, where, number), entries, has_format)


def number_in(name: str) -> int:
    """Returns the number or letter that ends a name such as "answer 2", with A as 1."""
    digits = re.search(r"\d{1,9}$", name := column_name(name))
    return int(digits[0]) if digits else ord(name[-1]) - ord("a") + 1


def _take_candidates(row: dict[str, Any], where: str, named: str) -> tuple[str, object]:
    """Takes what is to be ranked out of the row, and returns it with its column's name."""
    names = CANDIDATE_COLUMNS[1:] if "passages" in row else CANDIDATE_COLUMNS  # there, answers are references
    listed = [name for name in names if row.get(name) is not None]
    if "answers" in listed and len(listed) == 2 and "transcripts" not in listed:
        listed.remove("answers")
    if len(listed) > 1 and {"answers", "transcripts"} <= set(listed):
        raise InputError(f'{where}: give either "answers" or "transcripts", as a list of texts.')
    if listed:
        return listed[0], unquoted(row.pop(listed[0]))
    if "chosen" in row and "rejected" in row:
        return "chosen", [_reply(row, name, where) for name in ("chosen", "rejected")]
    if numbered := sorted((name for name in row if _NUMBERED.fullmatch(column_name(name))), key=number_in):
        cells = [row.pop(name) for name in numbered]
        while len(cells) > 2 and cells[-1] is None:  # the table is as wide as its largest group
            cells.pop()
        return numbered[0], [cell if cell is None else as_text(cell) or cell for cell in cells]
    if own := [name for name in row if column_name(name) == column_name(named)]:
        return own[0], unquoted(row.pop(own[0]))
    raise InputError(f'{where}: give either "answers" or "transcripts" as a list of texts, or "chosen" and "rejected".')


def _reply(row: dict[str, Any], name: str, where: str) -> object:
    """Returns one side of a preference pair. Where the row has no prompt, the side's own dialogue gives it."""
    value = row.pop(name)
    has_prompt = RowReader(row, where, ColumnSettings()).has_question
    side = unquoted(value)
    side = [side] if isinstance(side, dict) and as_object(side).keys() & {"role", "from"} else side
    if isinstance(side, list) and is_conversation(side):
        if not has_prompt and side[:-1]:
            row["messages"] = side[:-1]
        return text_of(side[-1], where)
    if isinstance(value, str) and value.lstrip().startswith("Human:") and _LAST_TURN in value:
        dialogue, _, value = value.rpartition(_LAST_TURN)
        if not has_prompt:
            row["prompt"] = dialogue
    return value
