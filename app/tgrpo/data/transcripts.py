"""Transcripts for a supervised warm start."""

from pathlib import Path

from tgrpo.data.questions import question_from
from tgrpo.errors import InputError
from tgrpo.files import read_rows
from tgrpo.records import Question
from tgrpo.schema import Record
from tgrpo.tasks.base import Task

MAX_TRANSCRIPTS_BYTES = 100 * 2**20  # they travel to the trainer as one job


class Demonstration(Record):
    """A question, and a whole response to imitate."""

    question: Question
    transcript: str


def read_demonstrations(path: Path, task: Task, *, thinks: bool = True) -> list[Demonstration]:
    demonstrations = []
    for number, (where, row) in enumerate(read_rows(path, MAX_TRANSCRIPTS_BYTES)):
        transcript = row.get("transcript")
        if not isinstance(transcript, str):
            raise InputError(f'{where}: "transcript" must hold the whole response as text, tool results included.')
        if (broken := task.read_transcript(transcript, thinks=thinks).format) != "ok":
            raise InputError(f"{where}: the transcript would teach a broken format ({broken}). Mend or remove it.")
        demonstrations.append(Demonstration(question=question_from(row, where, number), transcript=transcript.strip()))
    return demonstrations
