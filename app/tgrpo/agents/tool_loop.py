"""The built-in agent in a model's own form of tool calls: ask, run the calls, add their results, ask again."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from tgrpo.agents.agent import LAST_CALL_NOTICE
from tgrpo.agents.endpoint.requests import ModelRequest, Refusal
from tgrpo.agents.episode import Episode
from tgrpo.core.concurrency import together
from tgrpo.core.records import Finish, Observation, Question, ToolCall


async def run_tool_loop(
    episode: Episode,
    system_prompt: str,
    question: Question,
    tools: Sequence[dict[str, Any]],
    use_tool: Callable[[ToolCall], Awaitable[Observation]],
) -> None:
    """Runs until the model answers or a limit is reached. A result that was paid for is not fetched again."""

    async def result_of(call: ToolCall) -> dict[str, Any]:
        if (result := episode.paid.results.get(call.id)) is None:
            result = await use_tool(call)
            await episode.note(results=episode.paid.results | {call.id: result})
        return {"role": "tool", "tool_call_id": call.id, "content": result.body, "is_error": result.failed}

    messages = [{"role": "system", "content": system_prompt}] * bool(system_prompt) + question.openai_messages
    turns_left, calls_left = episode.limits.max_turns, episode.limits.max_tool_calls
    with suppress(Refusal):  # the episode knows which limit it was
        while calls := (reply := (await episode.respond(ModelRequest(messages, list(tools)))).message).tool_calls:
            turns_left, calls_left = turns_left - 1, calls_left - len(calls)
            if not turns_left or calls_left < 0:
                episode.limit_reached = Finish.MAX_TOOL_CALLS if calls_left < 0 else Finish.MAX_TURNS
                return
            results = await together(map(result_of, calls))
            results[-1]["content"] += f"\n{LAST_CALL_NOTICE}" * (turns_left == 1 or not calls_left)
            messages = [*messages, reply.in_openai_form(), *results]
