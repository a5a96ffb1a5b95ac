"""Transcripts for a supervised warm start."""

import re
from pathlib import Path

from tgrpo.agents.tasks.base import Task
from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.records import Question
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import DataSettings
from tgrpo.data.questions import QuestionReader, columns_in, question_rows

MAX_TRANSCRIPTS_BYTES = 100 * 2**20  # they travel to the trainer as one job
_SHAPE = (
    '<think>...</think><call_tool name="google_search">...</call_tool><tool_output>...</tool_output>'
    "<think>...</think><answer>...</answer>"
)
_BARE_HITS = re.compile(r'"google_search">[^<]*+</call_tool>\s*+<tool_output>\s*+(?!<snippet|The search found|Error:)')


class Demonstration(Record):
    """A question, and a whole response to imitate."""

    question: Question
    transcript: str
    where: str = ""  # its file and line


def read_demonstrations(
    path: Path, task: Task, data: DataSettings | None = None, *, thinks: bool = True
) -> list[Demonstration]:
    data, demonstrations = data or DataSettings(), []
    rows = question_rows(path, data, MAX_TRANSCRIPTS_BYTES, also=["transcript"])
    reader = QuestionReader(columns_in(rows, data.columns, path, strict=False))
    for number, (where, row) in enumerate(rows):
        transcript = row.get("transcript")
        if not isinstance(transcript, str):
            raise InputError(f'{where}: "transcript" must hold the whole response as text, tool results included.')
        if (broken := task.read_transcript(transcript, thinks=thinks).format) != "ok":
            shape = f" It should read {_SHAPE}, and the tools are {', '.join(task.tools)}." if task.tools else ""
            raise InputError(
                f"{where}: the transcript would teach a broken format ({broken}). Mend or remove it.{shape}"
            )
        question = reader.read(row, where, number).without_extras()
        demonstrations.append(Demonstration(question=question, transcript=transcript.strip(), where=where))
    if bare := [where for where, row in rows if _BARE_HITS.search(row["transcript"])]:
        log.warning(
            f"{len(bare)} transcripts, from {bare[0]} on, show search results without <snippet> blocks. "
            "Real results will look different, so the warm start will teach less. See Warm start in docs/data.md."
        )
    return demonstrations
