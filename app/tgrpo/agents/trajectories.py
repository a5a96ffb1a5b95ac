"""From a rollout, or from messages that were made elsewhere, to what judges and reward functions see."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import orjson

from tgrpo.agents.agent import LAST_CALL_NOTICE
from tgrpo.core.records import Entry, Message, Question, Rollout, ToolCall, ToolUse, Trajectory
from tgrpo.core.settings.config import Config, ServedTool
from tgrpo.tools.base import Tool, arguments_from, one_string
from tgrpo.tools.toolbox import tools_by_name


def entry_of(rollout: Rollout, question: Question, config: Config) -> Entry:
    """Returns a rollout's entry with its trajectory, whose evidence is what any of its calls was told."""
    sent = (message for call in rollout.calls for message in (*call.prompt.messages, call.reply))
    everything = [*sent, *rollout.unsent.messages]
    return with_trajectory(rollout.entry, rollout.messages, question, config, everything, rollout.error)


def with_trajectory(
    entry: Entry,
    messages: Sequence[Message],
    question: Question,
    config: Config,
    all_messages: Sequence[Message] = (),
    error: str = "",
) -> Entry:
    """`messages` begin with the question's. `all_messages` has those of every branch, if there are several."""
    tools = tools_by_name(config.tool_names, config.tools)
    trajectory = Trajectory(
        messages=[_with_json_arguments(message, tools).in_openai_form() for message in messages],
        answer=entry.answer,
        error=error,
        evidence=evidence_in((_with_json_arguments(each, tools) for each in all_messages or messages), question),
    )
    return entry.model_copy(update={"trajectory": trajectory})


def _with_json_arguments(message: Message, tools: Mapping[str, Tool | ServedTool]) -> Message:
    """The tag protocol lets the policy write a tool's one string as plain text. OpenAI's form has a JSON object."""

    def as_json(call: ToolCall) -> ToolCall:
        schema = tools[call.tool].arguments if call.tool in tools else {}
        arguments = arguments_from(call.argument, schema) or arguments_from(call.argument, one_string("input"))
        return replace(call, argument=orjson.dumps(arguments or {}).decode())

    calls = tuple(as_json(call) if call.is_plain else call for call in message.tool_calls)
    return message.model_copy(update={"tool_calls": calls}) if calls else message


def evidence_in(messages: Iterable[Message], question: Question) -> list[ToolUse]:
    """Returns all that the agent was told, except the system prompt, the question and its own words.

    Some frameworks send a tool's result as a user's turn, and some send the whole history again with each call.
    """
    asked = {(message.role, message.tool_call_id, message.content.strip()) for message in question.conversation}
    calls, unanswered, uses = dict[str, ToolCall](), list[ToolCall](), list[ToolUse]()
    for message in messages:
        if message.role == "assistant":
            calls |= {call.id: call for call in message.tool_calls if call.id}
            unanswered = list(message.tool_calls)
        elif message.role != "system" and (message.role, message.tool_call_id, message.content.strip()) not in asked:
            call = calls.get(message.tool_call_id) or next(iter(unanswered), ToolCall(message.tool, ""))
            unanswered = [other for other in unanswered if other is not call]
            result = message.content.removesuffix(LAST_CALL_NOTICE).strip()
            uses.append(ToolUse(tool=call.tool, arguments=call.argument, result=result, failed=message.failed))
    return list(dict.fromkeys(uses))
