"""From a rollout, or from messages that were made elsewhere, to what judges and reward functions see."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import orjson

from tgrpo.agents.agent import LAST_CALL_NOTICE
from tgrpo.core.records import Entry, Message, Question, Rollout, ToolCall, ToolUse, Trajectory
from tgrpo.core.settings.config import Config, ServedTool
from tgrpo.tools.base import Tool, arguments_from, one_string
from tgrpo.tools.toolbox import tools_by_name

_OWN_WORDS, _WRAPPER_WORDS = 20, 5  # characters that make a reply recognisable; words, as in "Answer this question:"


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
        messages=[with_json_arguments(message, tools).in_openai_form() for message in messages],
        answer=entry.answer,
        error=error,
        evidence=evidence_in((with_json_arguments(each, tools) for each in all_messages or messages), question),
    )
    return entry.model_copy(update={"trajectory": trajectory})


def with_json_arguments(message: Message, tools: Mapping[str, Tool | ServedTool]) -> Message:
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
    seen = {(message.role, message.tool_call_id, message.content.strip()) for message in question.conversation}
    asked = [message.content.strip() for message in question.conversation if message.role == "user"]
    calls, unanswered, own_words, uses = dict[str, ToolCall](), list[ToolCall](), set[str](), list[ToolUse]()
    for message in messages:
        if message.role == "assistant":
            calls |= {call.id: call for call in message.tool_calls if call.id}
            unanswered = list(message.tool_calls) or unanswered
            own_words |= {text for text in (message.content.strip(), message.reasoning) if len(text) >= _OWN_WORDS}
        if (
            message.role in ("assistant", "system")
            or (mark := (message.role, message.tool_call_id, message.content.strip())) in seen
        ):
            continue
        seen.add(mark)
        result = _unescaped(message.content.removesuffix(LAST_CALL_NOTICE).strip())
        if message.role == "user" and not (result := _news_in(result, [*asked, *own_words])):
            continue
        call = calls.get(message.tool_call_id) or next(iter(unanswered), ToolCall(message.tool, ""))
        unanswered = [other for other in unanswered if other is not call]
        uses.append(ToolUse(tool=call.tool, arguments=call.argument, result=result, failed=message.failed))
    return list(dict.fromkeys(uses))


def _unescaped(result: str) -> str:
    """JSON often spells other scripts as \\u escapes, in which no word of an answer could be found."""
    with suppress(ValueError):
        return json.dumps(orjson.loads(result), ensure_ascii=False) if "\\u" in result else result
    return result


def _news_in(text: str, known: Iterable[str]) -> str:
    """Returns a user's turn without the question and the policy's words. A few words around those are no evidence."""
    rest = text
    for part in sorted(filter(None, known), key=lambda part: (-len(part), part)):
        rest = rest.replace(part, "")
    return rest.strip() if rest == text or len(rest.split()) > _WRAPPER_WORDS else ""
