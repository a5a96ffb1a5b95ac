"""Answers from the base model or a checkpoint, to one question or to a file of them."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.agents.answering import attempted
from tgrpo.agents.jobs import ROLLOUT
from tgrpo.api.data import rows_with
from tgrpo.core.errors import JOB_FAILED, InputError, Stopped
from tgrpo.core.log import log
from tgrpo.core.ownership import check_output
from tgrpo.core.records import Message, Question, Rollout
from tgrpo.core.text import digest, excerpt, valid_text
from tgrpo.data.spreadsheets import SUFFIXES, write_rows
from tgrpo.models.tags import BROWSE, SEARCH, transcript_of
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.configuring import Invocation
from tgrpo.session.policy import policy_to_evaluate
from tgrpo.session.workload import Workload, folder_for, home_for, one_command, tell_of_failures
from tgrpo.tools.observations import sources_in
from tgrpo.training.failing_agent import why_it_failed

FAILED = "failed"  # the finish of a question that a service would not answer


@dataclass(frozen=True)
class Answer:
    """What the agent made of one question."""

    text: str  # empty if it gave no answer
    transcript: str  # the whole response, with its reasoning and tool results
    format: str  # "ok", or the first format rule that it broke
    finish: str  # why it ended
    error: str = ""  # the traceback of a user's agent that failed


async def ask_question(
    invocation: Invocation, question: str, checkpoint: Path | None, narrate: Callable[[str], None] = lambda line: None
) -> Answer:
    """Runs the agent once. `narrate` gets a line about each tool call and each source, as they come."""
    if not isinstance(question, str) or not question.strip():
        raise InputError("The question is empty. Give it as text.")
    policy = policy_to_evaluate(invocation, checkpoint)

    async def research(jobs: Jobs, query: str) -> Rollout:
        answering, shown = asyncio.create_task(policy.answer(jobs, Question(id="", query=query))), 0
        try:
            while True:
                await asyncio.wait([answering], timeout=0.1)
                so_far = [] if policy.config.is_native else map(jobs.progress, jobs.waiting(ROLLOUT))
                kept = (Rollout.model_validate_json(body) for body in so_far if body)
                for rollout in [answering.result()] if answering.done() else kept:
                    for line in (line for message in rollout.response[shown:] for line in lines_about(message)):
                        narrate(line)
                    shown = max(shown, len(rollout.response))
                if answering.done():
                    return answering.result()
        finally:
            answering.cancel()

    query = valid_text(question.strip())
    kept = home_for(policy.config) / "unfinished" / digest(str(Path.cwd()), policy.settings, query)
    with _kept_if_stopped(kept) as folder:
        (rollout,) = await Workload(invocation, folder, policy.spec, [ROLLOUT]).for_each(
            [query], research, "researching"
        )
    return Answer(
        rollout.entry.answer, transcript_of(rollout), rollout.entry.format, str(rollout.finish), why_it_failed(rollout)
    )


@contextmanager
def _kept_if_stopped(kept: Path) -> Iterator[Path]:
    """Yields a temporary folder. If the work stops, the folder waits at `kept` for the next attempt."""
    with tempfile.TemporaryDirectory(prefix="tgrpo-ask-") as parent:
        folder = Path(parent, "work")
        with suppress(OSError):
            shutil.move(kept, folder)
        try:
            yield folder
        except (Stopped, asyncio.CancelledError):
            with suppress(OSError):
                kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                shutil.move(folder, kept)
            raise


async def ask_file(
    invocation: Invocation, file: Path, checkpoint: Path | None, output: Path | None
) -> list[dict[str, Any]]:
    """Answers a file's questions, and returns a row for each. A stopped command pays only for what is missing."""
    if output:
        check_output(output, file, rows_with("id", "question", "format", "finish"))
        if output.suffix.lower() not in SUFFIXES:
            raise InputError(f"--output {output}: end its name in one of {', '.join(SUFFIXES)}.")
    policy = policy_to_evaluate(invocation, checkpoint)
    questions = policy.questions_in(file)
    workload = Workload(
        invocation, folder_for("answers", policy.config, file.name), policy.spec, [ROLLOUT], shared=True
    )

    async def answered(jobs: Jobs, question: Question) -> dict[str, Any]:
        row: dict[str, Any] = {"id": question.id, "question": question.query}
        try:
            rollout = attempted(await policy.answer(jobs, question.model_copy(update={"id": ""})))
            row |= {"answer": rollout.entry.answer, "format": rollout.entry.format, "finish": str(rollout.finish)}
            row |= {"error": failure} if (failure := why_it_failed(rollout)) else {}
        except JOB_FAILED as error:
            row |= {"answer": None, "format": None, "finish": FAILED, "error": str(error)}
        row |= {"reference_answers": question.answers} if question.answers else {}
        return row | {f"given {name}" if name in row else name: value for name, value in question.metadata.items()}

    with one_command():
        rows = await workload.for_each(questions, answered, "answering")
        tell_of_failures({row["id"]: row["error"] for row in rows if row["finish"] == FAILED}, len(rows))
        if output:
            write_rows(output, rows)
    if blank := sum(row["answer"] == "" for row in rows):
        log.warning(f"{blank:,} of {len(rows):,} questions got no answer. Their format and finish say why.")
    return rows


def lines_about(message: Message) -> list[str]:
    """Returns a line about each tool call in a reply, or about each source in a result."""
    if message.role == "tool":
        found = ["nothing usable came back"] if message.failed else sources_in(message.content)
        return [f"    {excerpt(line, 110)}" for line in found]
    actions = {SEARCH: "Searching", BROWSE: "Reading"}
    return [
        f"{actions.get(call.tool, f'Calling {call.tool}')}: {excerpt(call.argument)}" for call in message.tool_calls
    ]
