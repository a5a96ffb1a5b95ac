"""Writing first rubrics, grounded in a search, for questions that have none."""

from functools import partial
from pathlib import Path

from tgrpo.core.errors import JOB_FAILED, Stopped
from tgrpo.core.log import log
from tgrpo.core.ownership import check_output, write_lines
from tgrpo.core.records import Question
from tgrpo.core.text import digest
from tgrpo.data.questions import QuestionReader, as_row, read_questions
from tgrpo.data.rows import read_rows
from tgrpo.models.prompting import sections
from tgrpo.rewards.jobs import FIRST_RUBRICS
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import Text
from tgrpo.session.configuring import EVALUATION, Invocation, spec_for
from tgrpo.session.workload import Workload, home_for, one_command
from tgrpo.tools.jobs import LOOK_UP

_SEARCH = {"task.kind": "research", "reward.method": "pairwise", "tools.results": 8, "tools.max_result_chars": 12000}


def _holds_only(questions: list[Question], file: Path) -> bool:
    """Returns whether a file holds no question but these, as an earlier output of this command does."""
    earlier = QuestionReader().read_all(read_rows(file))
    return {question.query for question in earlier} <= {question.query for question in questions}


async def write_rubrics(invocation: Invocation, file: Path, output: Path) -> None:
    config = invocation.with_defaults(_SEARCH).config(EVALUATION)
    questions = read_questions(file, config.data)
    check_output(output, file, partial(_holds_only, questions))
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

    folder = home_for(config) / "rubrics" / digest(str(file.resolve()))  # noqa: ASYNC240
    workload = Workload(invocation, folder, spec_for(config, invocation.environment), (LOOK_UP, FIRST_RUBRICS))
    with one_command():
        done = await workload.for_each(questions, with_rubrics, "writing rubrics")
        write_lines(output, map(as_row, done))
        log.info(f"{output}: {len(done)} questions, {len(done) - len(failures)} with rubrics.")
        if failures:
            raise Stopped(f"{len(failures)} questions got none. {failures[0]}")
