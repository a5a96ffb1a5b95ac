"""Groups of answers to rank."""

from collections.abc import Sequence
from dataclasses import dataclass

from tgrpo.data.questions import question_from
from tgrpo.errors import InputError
from tgrpo.files import Row
from tgrpo.records import Entry, Question
from tgrpo.tasks.base import Task

MAX_GROUP = 64


@dataclass(frozen=True)
class AnswerGroup:
    """A question, and the answers to rank for it."""

    question: Question
    entries: list[Entry]
    has_format: bool  # bare answers have none to check


def answer_groups_from(rows: Sequence[Row], task: Task, *, thinks: bool = True) -> list[AnswerGroup]:
    """Reads rows of a question with either its answers or its whole transcripts."""
    groups = []
    for number, (where, row) in enumerate(rows):
        names = ("transcripts",) if "passages" in row else ("answers", "transcripts")  # there, answers are references
        fields = [field for field in names if row.get(field) is not None]
        if len(fields) != 1:
            raise InputError(f'{where}: give either "answers" or "transcripts", as a list of texts.')
        texts, has_format = row[fields[0]], fields[0] == "transcripts"
        if not isinstance(texts, list) or not all(text is None or isinstance(text, str) for text in texts):
            raise InputError(f'{where}: "{fields[0]}" must be a list of texts.')
        if not 2 <= len(texts) <= MAX_GROUP:
            raise InputError(f'{where}: "{fields[0]}" must hold 2 to {MAX_GROUP} texts, not {len(texts)}.')
        entries = [
            task.read_transcript(text or "", thinks=thinks)
            if has_format
            else Entry(answer=(text or "").strip(), format="none")
            for text in texts
        ]
        groups.append(AnswerGroup(question_from(row, where, number), entries, has_format))
    return groups
