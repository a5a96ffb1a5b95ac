"""`tgrpo data rubrics`"""

from pathlib import Path
from typing import Annotated

import typer

from tgrpo.api.batch import cache_folder, for_each
from tgrpo.api.configuring import configure, spec_for
from tgrpo.benchmarks.deep_research.scoring import FAILED
from tgrpo.cli.console import errors, plain
from tgrpo.cli.data.output import check_output
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import Assignments, ConfigName
from tgrpo.data.questions import read_questions
from tgrpo.errors import InputError, Stopped
from tgrpo.files import read_text, write_lines
from tgrpo.jobs.kinds import FIRST_RUBRICS, LOOK_UP, Text
from tgrpo.prompting import sections
from tgrpo.queue.dispatcher import Jobs
from tgrpo.records import Question
from tgrpo.runs.folder import writing_to
from tgrpo.runs.inputs import index_contents
from tgrpo.text import digest

_SEARCH = ("task.kind=research", "reward.method=pairwise", "tools.results=8", "tools.max_result_chars=12000")


def _questions(file: Path) -> list[Question]:
    if file.suffix.lower() != ".txt":
        return read_questions(file)
    lines = filter(None, map(str.strip, read_text(file).split("\n")))
    return [Question(id=str(number), query=line) for number, line in enumerate(lines)]


def _holds_others(output: Path, questions: list[Question]) -> bool:
    """Only an earlier result of this command may be replaced."""
    if not output.is_file() or not output.stat().st_size:
        return False
    try:
        return bool({question.query for question in read_questions(output)} - {q.query for q in questions})
    except InputError:
        return True


def rubrics(
    file: Annotated[Path, typer.Argument(help="Questions: a .txt file with one a line, or rows as for --data.")],
    output: Annotated[Path, typer.Option(help="The JSONL file to write.")],
    config_name: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Write search-grounded rubrics for the questions that have none. A rerun pays only for what is missing."""
    environment, questions = start(), _questions(file)
    if not questions:
        raise InputError(f"{file} holds no question. Write one a line.")
    check_output(output, file)
    if _holds_others(output, questions):
        raise InputError(
            f"--output {output} holds something other than these questions. Name another file, or delete it."
        )
    config = configure(environment, config_name, [*_SEARCH, *(assignments or [])], training=False)
    tools = digest(config.tools.model_dump(), index_contents(config))
    writer = (config.rubrics.backend, config.rubrics.model)

    async def with_rubrics(jobs: Jobs, question: Question) -> Question:
        if question.rubrics:
            return question
        try:
            found = await jobs.call(LOOK_UP, f"search/{digest(tools, question.query)}", Text(text=question.query))
            prompt = sections({"question": question.query, "search results": found.text})
            written = await jobs.call(FIRST_RUBRICS, f"rubrics/{digest(writer, prompt)}", Text(text=prompt))
        except FAILED as error:
            failures.append(f"Question {question.id}: {error}")
            return question
        return question.model_copy(update={"rubrics": written.rubrics})

    failures: list[str] = []
    folder, needed = cache_folder() / "rubrics" / digest(str(file.resolve())), (LOOK_UP, FIRST_RUBRICS)
    done = for_each(
        questions,
        with_rubrics,
        folder=folder,
        spec=spec_for(config),
        environment=environment,
        kinds=needed,
        phase="writing rubrics",
    )
    with writing_to(output):
        write_lines(output, (question.model_dump(exclude_defaults=True) for question in done))
    errors.print(plain(f"{output}: {len(done)} questions, {len(done) - len(failures)} with rubrics."))
    if failures:
        raise Stopped(f"{len(failures)} questions got none. {failures[0]}")
