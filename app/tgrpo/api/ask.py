"""One answer from the base model or a checkpoint."""

import asyncio
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tgrpo.api.configuring import Invocation
from tgrpo.api.policy import policy_to_evaluate
from tgrpo.api.workload import Workload
from tgrpo.errors import InputError
from tgrpo.jobs.client import Jobs
from tgrpo.jobs.kinds import ROLLOUT
from tgrpo.records import Question, Rollout, Segment
from tgrpo.tasks.observations import sources_in
from tgrpo.tasks.protocol import BROWSE, SEARCH, call_in
from tgrpo.text import excerpt


@dataclass(frozen=True)
class Answer:
    """What the agent made of one question."""

    text: str  # empty if it gave no answer
    transcript: str  # the whole response, with its reasoning and tool results
    format: str  # "ok", or the first format rule that it broke
    finish: str  # why it ended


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
                kept = (
                    Rollout.model_validate_json(body) for key in jobs.waiting(ROLLOUT) if (body := jobs.progress(key))
                )
                for rollout in [answering.result()] if answering.done() else kept:
                    for line in (line for segment in rollout.segments[shown:] for line in _lines_about(segment)):
                        narrate(line)
                    shown = max(shown, len(rollout.segments))
                if answering.done():
                    return answering.result()
        finally:
            answering.cancel()

    with tempfile.TemporaryDirectory(prefix="tgrpo-ask-") as folder:
        query = question.strip().encode(errors="replace").decode()
        (rollout,) = await Workload(invocation, Path(folder), policy.spec, [ROLLOUT]).for_each(
            [query], research, "researching"
        )
    return Answer(rollout.entry.answer, rollout.transcript, rollout.entry.format, str(rollout.finish))


def _lines_about(segment: Segment) -> list[str]:
    if segment.author == "tool":
        found = ["nothing usable came back"] if segment.failed else sources_in(segment.text)
        return [f"    {excerpt(line, 110)}" for line in found]
    if call := call_in(segment.text):
        action = {SEARCH: "Searching", BROWSE: "Reading"}.get(call.tool, f"Calling {call.tool}")
        return [f"{action}: {excerpt(call.argument)}"]
    return []
