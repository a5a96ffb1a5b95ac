"""Calling the user's reward functions on a group."""

from collections.abc import Sequence

from tgrpo.agents.trajectories import with_trajectory
from tgrpo.core.concurrency import together
from tgrpo.core.errors import InputError, Misconfigured, Stopped
from tgrpo.core.records import Entry, Message, Question, ToolCall, Trajectory
from tgrpo.core.settings.config import Config
from tgrpo.core.user_code import Code
from tgrpo.models.tags import SEARCH
from tgrpo.rewards.jobs import FUNCTION, FunctionRequest
from tgrpo.runtime.jobs import Calls

FunctionValues = dict[str, list[float | None]]
"""Each function's value for each answer, by the function's name."""


async def function_values(jobs: Calls, place: str, question: Question, entries: Sequence[Entry]) -> FunctionValues:
    async def value(code: Code, slot: int) -> float | None:
        trajectory = entries[slot].trajectory or Trajectory(messages=(), answer=entries[slot].answer)
        try:
            request = FunctionRequest(code=code, question=question, trajectory=trajectory)
            return (await jobs.call(FUNCTION, f"{place}/rollout-{slot}", request)).value
        except Misconfigured as error:
            where = f"rollout {slot} of question {question.id}" + f" ({place})" * place.startswith("step-")
            raise FunctionFailed(code, where, str(error)) from None

    async def values_of(code: Code) -> list[float | None]:
        return await together(value(code, slot) for slot in range(len(entries)))

    functions = jobs.spec.code.get("functions", ())
    values = await together(values_of(code) for code in functions)
    return {code.name: each for code, each in zip(functions, values, strict=True)}


class FunctionFailed(Stopped):
    """A reward function raised, ran out of time, or returned something that is not a number."""

    remedy = "mend the function"

    def __init__(self, code: Code, where: str, cause: str) -> None:
        super().__init__(f"The reward function {code} failed on {where}. {cause}")
        self.code, self.cause = code, cause


def sample_entry(question: Question, config: Config) -> Entry:
    """Returns an invented rollout of the task's kind."""
    answer, search = "This is a sample answer.", ToolCall(SEARCH, "a sample query", "call_0", is_plain=True)
    lookup = [
        Message(role="assistant", content="", tool_calls=[search]),
        Message(role="tool", content="This is a sample result.", tool_call_id=search.id, tool=SEARCH),
    ]
    response = [*lookup * (SEARCH in config.tool_names), Message(role="assistant", content=answer)]
    return with_trajectory(Entry(answer=answer), [*question.conversation, *response], question, config)


async def try_functions(jobs: Calls, question: Question) -> None:
    """Calls each function on an invented rollout, so that a broken one is found before anything is paid for."""
    try:
        await function_values(jobs, "trial", question, [sample_entry(question, jobs.config)])
    except FunctionFailed as error:
        raise InputError(
            f"The reward function {error.code} failed on a sample rollout, whose answer is an invented sentence. "
            f"It must give a number or None for any answer. {error.cause}"
        ) from None
