"""Transcripts for a supervised warm start."""

from pathlib import Path

from tgrpo.data.format_1_questions import format_1_question
from tgrpo.data.questions import QuestionReader, columns_in, question_rows
from tgrpo.errors import InputError
from tgrpo.records import Question
from tgrpo.schema import Record
from tgrpo.settings.config import DataSettings
from tgrpo.tasks.base import Task

MAX_TRANSCRIPTS_BYTES = 100 * 2**20  # they travel to the trainer as one job


class Demonstration(Record):
    """A question, and a whole response to imitate."""

    question: Question
    transcript: str


def read_demonstrations(
    path: Path, task: Task, data: DataSettings | None = None, *, thinks: bool = True, as_in_format_1: bool = False
) -> list[Demonstration]:
    data, demonstrations = data or DataSettings(), []
    rows = question_rows(path, data, MAX_TRANSCRIPTS_BYTES, also=["transcript"])
    reader = QuestionReader(columns_in(rows, data.columns, path, strict=False))
    for number, (where, row) in enumerate(rows):
        transcript = row.get("transcript")
        if not isinstance(transcript, str):
            raise InputError(f'{where}: "transcript" must hold the whole response as text, tool results included.')
        if (broken := task.read_transcript(transcript, thinks=thinks).format) != "ok":
            raise InputError(f"{where}: the transcript would teach a broken format ({broken}). Mend or remove it.")
        question = (format_1_question if as_in_format_1 else reader.read)(row, where, number)
        demonstrations.append(Demonstration(question=question.without_extras(), transcript=transcript.strip()))
    return demonstrations
