"""Reading a reply's reasoning, text and tool calls."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import regex
from transformers.utils.chat_parsing import parse_response
from transformers.utils.chat_parsing.response_templates import load_response_template

from tgrpo.core.records import Message, ToolCall
from tgrpo.core.text import valid_text
from tgrpo.models.native.formats import ToolFormat

_UNREADABLE = (AttributeError, KeyError, RecursionError, TypeError, ValueError)


class Parsed(NamedTuple):
    message: Message
    is_malformed: bool = False  # it began a call that cannot be used, which stays in its text


class ReplyParser:
    """Reads the replies of one format."""

    def __init__(self, form: ToolFormat, prefix: str) -> None:
        """`prefix` is the end of the prompt, which may have opened the reasoning."""
        self.format, self._prefix, self._opening = form, prefix, regex.compile(form.call_opening)
        self._with_calls = load_response_template(form.response_template(with_calls=True))
        self._as_text = load_response_template(form.response_template(with_calls=False))

    def parse(self, text: str, tools: Sequence[dict[str, Any]], *, is_whole: bool = True) -> Parsed:
        """Without `tools`, a call is only text. In a reply that is not whole, none counts: it may lack arguments."""
        if not (tools and self._opening.search(text)):
            return Parsed(self._plain(text))
        try:
            found = parse_response(text, self._with_calls, prefix=self._prefix, tools=list(tools))
            calls = [_call_from(call["function"]) for call in found.get("tool_calls", [])]
            reply = _message(found, calls)
        except _UNREADABLE:
            return Parsed(self._plain(text, keeps_calls=True), is_malformed=True)
        if not calls and self._opening.search(reply.reasoning) and not self._opening.search(reply.content):
            return Parsed(reply)  # it only thought of a call
        is_closed = text.rstrip().endswith(self.format.call_closing) or _is_closed(text, self.format.call_closing)
        if calls and is_whole and is_closed and not self._opening.search(reply.content):
            return Parsed(reply)
        return Parsed(self._plain(text, keeps_calls=True), is_malformed=True)

    def _plain(self, text: str, *, keeps_calls: bool = False) -> Message:
        try:
            reply = _message(parse_response(text, self._as_text, prefix=self._prefix), [])
        except _UNREADABLE:
            return Message(role="assistant", content=text.strip())
        if keeps_calls and not self._opening.search(reply.content) and (begun := self._opening.search(text)):
            return reply.with_content(f"{reply.content}\n{text[begun.start() :]}".strip())  # channels would drop it
        return reply


def _is_closed(text: str, closing: str) -> bool:
    """Returns whether the last call has its closing tag, if more text follows it."""
    return text.rfind(closing) > text.rfind(closing.replace("</", "<"))


def _call_from(function: dict[str, Any]) -> ToolCall:
    name, arguments = function["name"], function["arguments"]
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    if not (name and isinstance(name, str) and isinstance(arguments, dict)):
        raise ValueError("a call needs a name, and an object of arguments")
    return ToolCall(valid_text(name), valid_text(json.dumps(arguments, ensure_ascii=False, allow_nan=False)))


def _message(found: dict[str, Any], calls: Sequence[ToolCall]) -> Message:
    reasoning = found.get("reasoning_content") or found.get("thinking") or found.get("reasoning") or ""
    return Message(role="assistant", content=found.get("content", "").strip(), reasoning=reasoning, tool_calls=calls)
