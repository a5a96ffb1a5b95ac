"""Writing first rubrics, grounded in a search, for questions that have none."""

from pathlib import Path

from tgrpo.api.configuring import EVALUATION, Invocation, spec_for
from tgrpo.api.data import check_output
from tgrpo.api.workload import Workload, cache_folder
from tgrpo.data.questions import QuestionReader, as_row, read_questions
from tgrpo.data.rows import read_rows
from tgrpo.errors import JOB_FAILED, InputError, Stopped
from tgrpo.files import write_lines
from tgrpo.jobs.client import Jobs
from tgrpo.jobs.kinds import FIRST_RUBRICS, LOOK_UP, Text
from tgrpo.log import log
from tgrpo.prompting import sections
from tgrpo.records import Question
from tgrpo.runs.folder import writing_to
from tgrpo.text import digest

_SEARCH = {"task.kind": "research", "reward.method": "pairwise", "tools.results": 8, "tools.max_result_chars": 12000}


def _holds_others(output: Path, questions: list[Question]) -> bool:
    """Returns whether `output` holds anything but an earlier result of this command, which alone may be replaced."""
    if not output.is_file() or not output.stat().st_size:
        return False
    try:
        earlier = QuestionReader().read_all(read_rows(output))
        return bool({question.query for question in earlier} - {question.query for question in questions})
    except InputError:
        return True


def _folder_for(file: Path) -> Path:
    return cache_folder() / "rubrics" / digest(str(file.resolve()))


async def write_rubrics(invocation: Invocation, file: Path, output: Path) -> None:
    config = invocation.with_defaults(_SEARCH).config(EVALUATION)
    questions = read_questions(file, config.data)
    check_output(output, file)
    if _holds_others(output, questions):
        raise InputError(
            f"--output {output} holds something other than these questions. Name another file, or delete it."
        )
    failures: list[str] = []

    async def with_rubrics(jobs: Jobs, question: Question) -> Question:
        if question.rubrics:
            return question
        try:
            found = await jobs.call(LOOK_UP, "search", Text(text=question.query))
            prompt = sections({"question": question.query, "search results": found.text})
            written = await jobs.call(FIRST_RUBRICS, "rubrics", Text(text=prompt))
        except JOB_FAILED as error:
            failures.append(f"Question {question.id}: {error}")
            return question
        return question.model_copy(update={"rubrics": written.rubrics})

    spec = spec_for(config, invocation.environment)
    workload = Workload(invocation, _folder_for(file), spec, (LOOK_UP, FIRST_RUBRICS))
    done = await workload.for_each(questions, with_rubrics, "writing rubrics")
    with writing_to(output):
        write_lines(output, map(as_row, done))
    log.info(f"{output}: {len(done)} questions, {len(done) - len(failures)} with rubrics.")
    if failures:
        raise Stopped(f"{len(failures)} questions got none. {failures[0]}")
