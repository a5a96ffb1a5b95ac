"""`tgrpo ask`"""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tgrpo.api.batch import for_each
from tgrpo.api.policy import subject_of
from tgrpo.cli.console import errors, output, plain
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import Assignments, BaseModel, CheckpointFile, ConfigName
from tgrpo.errors import InputError
from tgrpo.jobs.answering import answer
from tgrpo.jobs.kinds import ROLLOUT
from tgrpo.queue.dispatcher import Jobs
from tgrpo.records import Question, Rollout, Segment
from tgrpo.tasks.observations import sources_in
from tgrpo.tasks.protocol import BROWSE, call_in
from tgrpo.text import excerpt


def _narrate(segment: Segment) -> None:
    if segment.author == "tool":
        for line in ["nothing usable came back"] if segment.failed else sources_in(segment.text):
            errors.print(plain(f"    {excerpt(line, 110)}", "dim"))
    elif call := call_in(segment.text):
        errors.print(plain(f"{'Reading' if call.tool == BROWSE else 'Searching'}: {excerpt(call.argument)}", "cyan"))


def ask(
    question: Annotated[str, typer.Argument(help="What to research.")],
    checkpoint: CheckpointFile = None,
    base_model: BaseModel = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """One report from the base model or a checkpoint. Its searches are shown as they happen."""
    if not question.strip():
        raise InputError("The question is empty.")
    environment = start()
    subject = subject_of(environment, config, assignments, {"base_model": base_model}, checkpoint)
    scope = subject.scope()

    async def research(jobs: Jobs, query: str) -> Rollout:
        answering = asyncio.create_task(answer(jobs, scope, Question(id="", query=query), subject.weights))
        shown = 0
        try:
            while True:
                await asyncio.wait([answering], timeout=0.1)
                kept = [
                    Rollout.model_validate_json(body) for job in jobs.pending if (body := jobs.journal.progress(job))
                ]
                for rollout in [answering.result()] if answering.done() else kept:
                    for segment in rollout.segments[shown:]:
                        _narrate(segment)
                    shown = max(shown, len(rollout.segments))
                if answering.done():
                    return answering.result()
        finally:
            answering.cancel()

    with tempfile.TemporaryDirectory(prefix="tgrpo-ask-") as folder:
        (rollout,) = for_each(
            [question.strip().encode(errors="replace").decode()],
            research,
            folder=Path(folder),
            spec=subject.spec,
            environment=environment,
            kinds=[ROLLOUT],
            phase="researching",
        )
    if not rollout.entry.answer:
        errors.print(
            plain(f"The model gave no answer ({rollout.finish}, {rollout.entry.format}). It ended with:", "yellow")
        )
        errors.print(plain(rollout.transcript[-500:]))
        raise typer.Exit(3)
    output.print(plain(rollout.entry.answer), soft_wrap=True)
