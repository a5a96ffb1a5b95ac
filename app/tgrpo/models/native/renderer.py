"""Messages with tools as token ids, through the model's own chat template.

Templates differ in ways that no table could follow, so what one does is found by having it write short probes.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.records import Message, Prompt, ToolCall
from tgrpo.core.text import digest, excerpt
from tgrpo.models.native.formats import FORMATS, own_format
from tgrpo.models.native.hermes import with_hermes_tools
from tgrpo.models.native.parsing import ReplyParser
from tgrpo.models.tags import opening_of
from tgrpo.models.tokenizer import Tokenizer

Tools = Sequence[dict[str, Any]]
"""In the form of OpenAI's chat API."""

_NAME, _MARK = "probe_tool", "probe-7f3a9c"
_ARGUMENTS = {"count": 3, "code": "75001", "text": _MARK}
_TYPES = {"count": "integer", "code": "string", "text": "string"}
_PROPERTIES = {name: {"type": kind, "description": name} for name, kind in _TYPES.items()}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": list(_TYPES)}
PROBE_TOOLS = [{"type": "function", "function": {"name": _NAME, "description": _MARK, "parameters": _PARAMETERS}}]
_ASKED, _CALL = Message(role="user", content="Go on."), ToolCall(_NAME, json.dumps(_ARGUMENTS), "probe")
_MARKER = r"<[|｜]?[^<>\s]{1,40}>"  # such as <|im_end|>
_CALL_TAG = re.compile(r"<(?=/?tool_(?:call|response)>)")  # where these are not tokens of their own


class NativeRenderer:
    """Writes conversations as one model's template does, and reads its replies. Special tokens stay text."""

    def __init__(self, tokenizer: Tokenizer, model: str) -> None:
        self.tokenizer, self._template = tokenizer, tokenizer.template
        self.added_template = ""  # the template that writes tools, if the model's own does not
        if not self._writes_tools():
            layout = {"takes_system": self._template.takes_system, "wants_parts": self._template.wants_parts}
            self.added_template = with_hermes_tools(self._template.source, **layout)
            self._template = self._template.with_source(self.added_template)
        self._closes_turns = bool(self._template.after_a_reply())  # some end a turn only by opening the next
        self._prompt = self._template.render("", [_ASKED], PROBE_TOOLS)
        self.sample_call = self._written(Message(role="assistant", content="", tool_calls=[_CALL]))
        self.parser = next(self._parsers_of_the_sample(), None) or self._refuse(model)
        self._takes_parallel_calls = self._writes_two_calls()

    @property
    def reasons(self) -> bool:
        """Whether the model writes reasoning in `<think>` tags."""
        return "<think>" in self._template.source and "</think>" not in opening_of(self._prompt)

    def _writes_tools(self) -> bool:
        with suppress(InputError):
            return _MARK in self._template.render("", [_ASKED], PROBE_TOOLS)
        return False

    def _writes_two_calls(self) -> bool:
        with suppress(InputError):
            return self._written(Message(role="assistant", content="", tool_calls=[_CALL, _CALL])).count(_MARK) == 2
        return False

    def _parsers_of_the_sample(self) -> Iterator[ReplyParser]:
        parsers = [ReplyParser(form, opening_of(self._prompt)) for form in FORMATS]
        with suppress(AttributeError, TypeError, ValueError):  # transformers says the same of a broken one
            own = self.tokenizer.response_template
            parsers += [ReplyParser(own_format(own), self._prompt)] if own else []
        for parser in parsers:
            reply = parser.parse(self._without_closing(self.sample_call), PROBE_TOOLS).message
            if [(call.tool, json.loads(call.argument)) for call in reply.tool_calls] == [(_NAME, _ARGUMENTS)]:
                yield parser

    def _refuse(self, model: str) -> ReplyParser:
        raise InputError(
            f"The chat template of {model} writes tool calls in an unknown form: {excerpt(self.sample_call, 120)!r}. "
            f"The known forms are {', '.join(form.name for form in FORMATS)}. Point policy.tokenizer at a folder "
            "whose tokenizer_config.json has a response_template, or that has another chat template."
        )

    def _without_closing(self, written: str) -> str:
        return re.sub(rf"(?:{_MARKER})\s*\Z", "", written) if self._closes_turns else written.rstrip()

    def _written(self, reply: Message) -> str:
        """Returns what the template writes for a reply, from where the model would begin."""
        whole = self._template.render("", [_ASKED, reply], PROBE_TOOLS, is_finished=True)
        shared = _shared_start(whole, self._prompt)
        opening = opening_of(self._prompt)
        if len(shared) == len(self._prompt) or not opening:
            return whole[len(shared) :]
        rest = whole[min(len(shared), len(self._prompt) - len(opening)) :]  # the two write <think> differently
        thought, closed, said = rest.partition("</think>")
        thought, said = (thought.strip().removeprefix("<think>").strip(), said.lstrip()) if closed else ("", rest)
        return said if "</think>" in opening else f"{thought}\n</think>\n\n{said}"

    def render(self, messages: Sequence[Message], tools: Tools, begun: str = "") -> Prompt:
        """Returns the prompt of a call that continues no other. `begun` is the start of the reply, written for it."""
        count = next((number for number, message in enumerate(messages) if message.role != "system"), len(messages))
        system = "\n\n".join(self.tokenizer.escape_control_tokens(message.content) for message in messages[:count])
        turns = self._turns(messages[count:]) or [Message(role="user", content="")]
        text = self._template.render(system, turns, self._escaped_tools(tools))
        return Prompt(messages=messages, tools=tools, tokens=self.tokenizer.encode_prompt(text + begun))

    def extend(
        self, reply: Message, last_token: int, messages: Sequence[Message], tools: Tools, begun: str = ""
    ) -> Prompt:
        """Returns what follows a reply's sampled ids, so that those are never encoded again.

        The template writes the messages after a stand-in for the reply, and all up to the stand-in's end is dropped.
        """
        calls = [replace(call, argument=json.dumps({"text": _MARK})) for call in reply.tool_calls]
        stand_in, shown = (
            Message(role="assistant", content="" if calls else _MARK, tool_calls=calls),
            self._escaped_tools(tools),
        )
        alone = self._template.render("", self._turns([_ASKED, stand_in])[:2], shown, is_finished=True)
        whole = self._template.render("", self._turns([_ASKED, stand_in, *messages]), shown)
        rest_of_the_reply = self._without_closing(alone.rpartition(_MARK)[2])
        text = whole.split(_MARK, alone.count(_MARK))[-1]
        text = text[len(_shared_start(text, rest_of_the_reply)) :]
        if last_token in self.tokenizer.end_tokens and (closing := re.match(rf"\s*{_MARKER}", text)):
            was_sampled = self._closes_turns or closing[0].strip() == self.tokenizer.decode([last_token])
            text = text[closing.end() :] if was_sampled else text
        return Prompt(messages=messages, tokens=self.tokenizer.encode(text + begun))

    def call_start(self, name: str = "") -> str:
        """Returns the start of a reply that calls a tool: up to its name, or through the name if one is given."""
        before, _, after = self.sample_call.partition(_NAME)
        return before + (name + after[:1] * (after[:1] in ('"', ">", "\n")) if name else "")

    def as_sampled(self, reply: Message) -> list[int]:
        """Returns the ids that the model would have to sample, to give a reply that was written elsewhere."""
        (shown,) = self._turns([reply])[:1]
        written = self._written(shown).rstrip()
        if not self._closes_turns:
            role = "tool" if reply.tool_calls else "user"
            following = [
                Message(role=role, content="", tool_call_id=reply.tool_calls[0].id if reply.tool_calls else "")
            ]
            written += self.tokenizer.decode(self.extend(reply, -1, following, []).tokens[:1])
        ids = self.tokenizer.encode(written)
        if ids and ids[-1] in self.tokenizer.end_tokens:
            return ids
        return [*self.tokenizer.encode(self._without_closing(self._written(shown))), self.tokenizer.end_token]

    def _escape(self, text: str) -> str:
        return _CALL_TAG.sub("< ", self.tokenizer.escape_special_tokens(text))

    def _escaped_tools(self, tools: Tools) -> Tools:
        text = json.dumps(tools, ensure_ascii=False)
        return tools if (escaped := self._escape(text)) == text else list(json.loads(escaped))

    def _turns(self, messages: Sequence[Message]) -> list[Message]:
        """Returns messages as any template takes them: no later system turn, and results in their calls' order."""
        turns: list[Message] = []
        for message in messages:
            calls = [
                ToolCall(self._escape(call.tool), self._escape(call.argument), _short_id(call.id))
                for call in message.tool_calls
            ]
            changes = {
                "role": "user" if message.role == "system" else message.role,
                "content": self._escape(message.content),
                "reasoning": self._escape(message.reasoning),
                "tool_calls": calls,
                "tool_call_id": message.tool_call_id and _short_id(message.tool_call_id),
            }
            turns.append(message.model_copy(update=changes))
        return self.in_call_order(turns)

    def in_call_order(self, turns: Sequence[Message]) -> list[Message]:
        """Puts results in their calls' order. Where a template takes one call a turn, parallel calls are split."""
        ordered: list[Message] = []
        position = 0
        while position < len(turns):
            turn, end = turns[position], position + 1
            while turn.tool_calls and end < len(turns) and turns[end].role == "tool":
                end += 1
            places = {call.id: place for place, call in enumerate(turn.tool_calls)}
            results = sorted(turns[position + 1 : end], key=lambda result: places.get(result.tool_call_id, len(places)))
            if self._takes_parallel_calls or not turn.tool_calls[1:]:
                ordered += [turn, *results]
            else:
                for place, call in enumerate(turn.tool_calls):
                    said = turn if not place else Message(role="assistant", content="")
                    ordered += [said.model_copy(update={"tool_calls": [call]}), *results[place : place + 1]]
            position = end
        return ordered


def _shared_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 - these are not paths


def _short_id(call_id: str) -> str:
    """Some templates insist on ids of nine letters and digits."""
    return digest(call_id)[:9]
