"""Conversations, in OpenAI's layout or ShareGPT's."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tgrpo.core.errors import InputError
from tgrpo.core.records import Message, ToolCall
from tgrpo.core.values import list_from
from tgrpo.data.values import as_object, unquoted

T = TypeVar("T")
_THOUGHTS = ("reasoning", "reasoning_text", "thinking", "redacted_thinking")
_ROLES = {
    **dict.fromkeys(("gpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "ipython"), "tool"),
    "human": "user",
    "developer": "system",
}


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def text_of(message: object, where: str) -> str:
    """Returns what a message says, whether its content is a text or a list of parts."""
    fields = as_object(message)
    content = fields.get("content", fields.get("value")) or ""
    if isinstance(content, list):
        said = [part for part in content if as_object(part).get("type") not in _THOUGHTS]
        if other := [kind for part in said if (kind := as_object(part).get("type")) and "text" not in as_object(part)]:
            raise InputError(
                f"{where}: a message has a part of the type {other[0]}. Give text, and tool calls in OpenAI's form."
            )
        parts = [part if isinstance(part, str) else as_object(part).get("text") for part in said]
        content = "".join(parts) if all(isinstance(part, str) for part in parts) else None  # type: ignore[arg-type]
    if not fields or not isinstance(content, str):
        raise InputError(f'{where}: each message needs a "role", and a "content" of text alone.')
    return content


def in_chat_form(items: Sequence[Any]) -> list[Any]:
    """Turns the Responses API's items into messages. Calls join the reply before them, and reasoning is left out."""
    messages: list[Any] = []
    for item in items:
        kind = item.get("type") if isinstance(item, dict) else None
        if kind == "function_call":
            call = {"id": item.get("call_id"), "function": {name: item.get(name) for name in ("name", "arguments")}}
            follows_reply = messages and as_object(messages[-1]).get("role") == "assistant"
            reply = messages.pop() if follows_reply else {"role": "assistant"}
            messages.append(reply | {"tool_calls": [*(reply.get("tool_calls") or []), call]})
        elif kind == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")})
        elif kind != "reasoning":
            messages.append(item)
    return messages


def messages_from(items: Sequence[object], where: str, first_number: int = 0) -> list[Message]:
    """Reads messages with their tool calls and results. A call without an id gets one, which its result then has."""
    messages, unanswered = list[Message](), list[ToolCall]()
    for number, item in enumerate(in_chat_form(items), first_number):
        fields = as_object(item)
        written = str(fields.get("role", fields.get("from"))).strip().lower()
        if (role := _ROLES.get(written, written)) not in ("system", "user", "assistant", "tool"):
            raise InputError(
                f'{where}: each message needs a "role" of system, user, assistant or tool, and a text "content".'
            )
        if role == "tool":
            named = str(fields.get("tool_call_id") or "")
            call = next((call for call in unanswered if named in ("", call.id)), ToolCall("", "", named))
            unanswered = [other for other in unanswered if other is not call]
            about = {
                "tool_call_id": call.id,
                "tool": call.tool or str(fields.get("name") or ""),
                "failed": fields.get("is_error") is True,
            }
            messages.append(Message(role="tool", content=_result_in(fields, where), **about))
            continue
        content, calls = text_of(item, where), list_from(fields.get("tool_calls") or fields.get("function_call"))
        if written == "function_call":  # ShareGPT's, whose text is the call
            content, calls = "", list_from(unquoted(content))
        unanswered = [_call_from(call, f"call_{number}_{place}", where) for place, call in enumerate(calls)]
        thought = fields.get("reasoning_content") or fields.get("reasoning") or fields.get("thinking")
        own = {"tool_calls": unanswered, "reasoning": thought if isinstance(thought, str) else ""}
        messages.append(Message(role=role, content=content, **(own if role == "assistant" else {})))
    return messages


def _call_from(given: object, own_id: str, where: str) -> ToolCall:
    fields = as_object(given)
    function = as_object(fields.get("function")) or fields
    if not fields or not isinstance(name := function.get("name") or "", str):
        raise InputError(f'{where}: each of "tool_calls" needs a "function" with a "name" and "arguments".')
    arguments = function.get("arguments", function.get("args")) or {}
    return ToolCall(name, _as_json_text(arguments), str(fields.get("id") or own_id))


def _result_in(fields: Mapping[str, Any], where: str) -> str:
    """Some trainers keep what a tool returned as it was: a number, a list or an object."""
    content = fields.get("content", fields.get("value"))
    has_parts = isinstance(content, list) and all({"type", "text"} <= as_object(part).keys() for part in content)
    return text_of(fields, where) if content is None or has_parts else _as_json_text(content)


def _as_json_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def before_the_reply(messages: Sequence[T], role_of: Callable[[T], str]) -> list[T]:
    """Returns a conversation up to the user's last message, without the tool calls and the reply that followed."""
    last = max((number for number, message in enumerate(messages) if role_of(message) in ("user", "human")), default=-1)
    return list(messages[: last + 1])


def as_query(messages: Sequence[Message]) -> str:
    """Returns a conversation as a judge is shown it. What a tool returned is quoted, so it cannot pass for a turn."""

    def shown(message: Message) -> str:
        calls = (f"(calls {json.dumps([call.tool, call.argument], ensure_ascii=False)})" for call in message.tool_calls)
        text = json.dumps(message.content, ensure_ascii=False) if message.role == "tool" else message.content
        return f"{message.role}: {' '.join([*[text] * bool(text), *calls])}"

    return messages[0].content.strip() if len(messages) == 1 else "\n\n".join(map(shown, messages)).strip()
