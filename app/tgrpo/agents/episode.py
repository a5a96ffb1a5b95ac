"""One rollout's calls to the model, as an agent makes them: each is sampled, recorded, and joined to those before.

A request that repeats a recorded call's messages and reply, and adds more, extends that call's ids. Any other starts
a new chain. So sampled ids are never encoded again, and nothing else is ever trained.
"""

import hashlib
import json
import re
from array import array
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tgrpo.agents.endpoint.requests import ModelReply, ModelRequest, Refusal
from tgrpo.core.errors import InputError
from tgrpo.core.records import Completion, Finish, Message, ModelCall, Observation, Prompt
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import RolloutSettings
from tgrpo.core.text import seed_from
from tgrpo.data.conversations import messages_from
from tgrpo.data.values import unquoted
from tgrpo.models.base import SampleRequest
from tgrpo.models.renderer import reply_in

if TYPE_CHECKING:
    from tgrpo.models.native.renderer import NativeRenderer

_AS_JSON = "When you answer, reply with one JSON object and nothing else."
_FENCED = re.compile(r"\A```(?:json)?\s*(.*?)\s*```\Z", re.DOTALL)
Write = Callable[[SampleRequest, ModelRequest], Awaitable[Completion]]
"""Writes the next reply. A sampler needs only the ids, and a teacher only the messages."""

_Echo = tuple[str, str, list[tuple[str, object]]]
"""What must stay the same when a client sends a message again: its role, text, and calls with parsed arguments."""


class Paid(Record):
    """What a rollout's attempts have paid for so far. The next attempt gets it for nothing."""

    replies: dict[str, Completion] = {}  # by a digest of the prompt
    results: dict[str, Observation] = {}  # of the built-in agent's tools, by the call's id
    attempts: int = 0  # that had to sample anything


@dataclass(eq=False)
class _Turn:
    """A call to the model. Its `call` comes with the reply."""

    parent: "_Turn | None"
    setup: object  # the tools and the response's format
    asked: list[_Echo]
    ids: "array[int]"  # all of its chain's, at first without the reply
    call: ModelCall | None = None
    stopped_at: str = ""  # the stop string that ended the reply, which the client did not get

    def is_echoed_by(self, echo: _Echo) -> bool:
        """A client may drop the words beside a call, or put back the stop string."""
        if not self.call:
            return False
        role, text, calls = _echo_of(self.call.reply)
        has_text = echo[1] == text or (bool(calls) and not echo[1])
        has_stop = bool(self.stopped_at) and echo[1].removeprefix(text).strip() == self.stopped_at.strip()
        return (echo[0], echo[2]) == (role, calls) and (has_text or has_stop)


def _echo_of(message: Message) -> _Echo:
    return message.role, message.content.strip(), [(call.tool, unquoted(call.argument)) for call in message.tool_calls]


class Episode:
    """Answers one agent's requests under a rollout's limits."""

    def __init__(
        self,
        renderer: "NativeRenderer",
        limits: RolloutSettings,
        write: Write,
        seed: int,
        paid: Paid | None = None,
        keep: Callable[[Paid], Awaitable[None]] | None = None,
    ) -> None:
        self.limits, self.paid = limits, paid or Paid()
        self.limit_reached: Finish | None = None  # by the latest request or its reply
        self._renderer, self._write, self._seed, self._keep = renderer, write, seed, keep
        self._attempts = self.paid.attempts + 1
        self._turns: list[_Turn] = []  # in the order asked
        self._sampled = self._tool_calls = 0
        self._times_asked = Counter[bytes]()
        self._last_read: tuple[list[Any], list[Message], list[_Echo]] = [], [], []

    @property
    def calls(self) -> list[ModelCall]:
        done = {turn: index for index, turn in enumerate(turn for turn in self._turns if turn.call)}
        return [t.call.model_copy(update={"continues": t.parent and done[t.parent]}) for t in done if t.call]

    async def respond(self, request: ModelRequest) -> ModelReply:
        """Raises `Refusal` for what the agent got wrong. Any other error is ours or a service's."""
        self._check_limits()
        begun = self._renderer.call_start(request.required_tool) if request.tool_choice == "required" else ""
        try:
            turn, prompt = self._begin(request, begun)
        except InputError as error:
            raise Refusal(400, str(error), param="messages") from None
        self._turns.append(turn)
        asked, key = self._sample_request(turn, request)
        if (completion := self.paid.replies.get(key)) is None:
            completion = await self._write(asked, request)
            await self.note(replies=self.paid.replies | {key: completion}, attempts=self._attempts)

        text, length, has_ended, stop = reply_in(self._renderer.tokenizer, completion.tokens, asked.stop)
        was_cut = not (has_ended or stop) and length >= asked.max_tokens
        turn.stopped_at = stop if stop in request.stop else ""
        text = begun + text.partition(stop)[0] if turn.stopped_at else begun + text
        reply, is_malformed = self._parse(text, request, key, is_whole=not was_cut)
        sampled = {"sampled": completion.tokens[:length], "logprobs": completion.logprobs[:length]}
        turn.call = ModelCall(prompt=prompt, **sampled, reply=reply, is_malformed=is_malformed)
        turn.ids.extend(turn.call.sampled)
        self._sampled, self._tool_calls = self._sampled + length, self._tool_calls + len(reply.tool_calls)
        self.limit_reached = Finish.MAX_RESPONSE_TOKENS if was_cut and length != request.max_tokens else None
        return ModelReply(reply, was_cut, len(asked.prompt), length)

    async def note(self, **paid: object) -> None:
        self.paid = self.paid.model_copy(update=paid)
        if self._keep:
            await self._keep(self.paid)

    def _check_limits(self) -> None:
        limits = self.limits
        for finish, is_reached in (
            (Finish.MAX_TURNS, len(self._turns) >= limits.max_turns),
            (Finish.MAX_TOOL_CALLS, self._tool_calls > limits.max_tool_calls),
            (Finish.MAX_RESPONSE_TOKENS, self._sampled >= limits.max_response_tokens),
        ):
            if is_reached:
                self.limit_reached = finish
                raise Refusal(
                    400, f"The rollout has reached rollout.{finish} = {getattr(limits, finish)}.", str(finish)
                )

    def _begin(self, request: ModelRequest, begun: str) -> tuple[_Turn, Prompt]:
        """Returns a request's place among the calls, and what it adds to the one that it continues."""
        (messages, echoes), setup = self._read(request.messages), (request.tools, request.json_schema)
        longest = self.limits.max_total_tokens
        if (parent := self._continued(messages, echoes, setup)) and parent.call:
            new = messages[len(parent.asked) + 1 :]
            prompt = self._renderer.extend(
                _with_ids(parent.call.reply, messages[len(parent.asked)]), parent.ids[-1], new, request.tools, begun
            )
            if len(parent.ids) + len(prompt.tokens) < longest:  # else it may fit without the earlier reasoning
                return _Turn(parent, setup, echoes, parent.ids + prompt.tokens), prompt
        prompt = self._renderer.render(_with_schema(messages, request.json_schema), request.tools, begun)
        if len(prompt.tokens) >= longest:
            self.limit_reached = Finish.MAX_RESPONSE_TOKENS
            problem = (
                f"This model's maximum context length is {longest} tokens, and the messages take {len(prompt.tokens)}."
            )
            raise Refusal(400, problem, "context_length_exceeded", "messages")
        return _Turn(None, setup, echoes, prompt.tokens[:]), prompt

    def _read(self, given: list[Any]) -> tuple[list[Message], list[_Echo]]:
        """Most requests repeat the one before, so only what is new is read."""
        before, messages, echoes = self._last_read
        if given[: len(before)] != before or (
            messages and messages[-1].role in ("assistant", "tool") and _goes_on(given, len(before))
        ):
            before, messages, echoes = [], [], []
        new = messages_from(given[len(before) :], "messages", first_number=len(before))
        self._last_read = list(given), [*messages, *new], [*echoes, *map(_echo_of, new)]
        if not self._last_read[1]:
            raise InputError("messages: give at least one.")
        return self._last_read[1:]

    def _continued(self, messages: Sequence[Message], echoes: list[_Echo], setup: object) -> _Turn | None:
        """Returns the latest of the longest calls that a request repeats. Of equal replies, their calls' ids tell."""
        found = None
        for turn in sorted(self._turns, key=lambda turn: len(turn.asked))[::-1]:
            count = len(turn.asked)
            if found and count < len(found.asked):
                break
            is_repeated = count + 1 < len(echoes) and turn.is_echoed_by(echoes[count]) and echoes[:count] == turn.asked
            if is_repeated and turn.call and turn.setup == setup:
                if [call.id for call in turn.call.reply.tool_calls] == [call.id for call in messages[count].tool_calls]:
                    return turn
                found = found or turn
        return found

    def _sample_request(self, turn: _Turn, request: ModelRequest) -> tuple[SampleRequest, str]:
        """Returns what to sample, and its key. Both follow from the prompt, whatever order parallel calls come in."""
        limits, closing = self.limits, self._renderer.parser.format.call_closing
        rooms = (limits.max_total_tokens - len(turn.ids), limits.max_response_tokens - self._sampled)
        room = min(*rooms, *filter(None, (limits.max_turn_tokens, request.max_tokens)))
        stop = request.stop + (closing,) * bool(request.one_call and request.tools and closing)
        mark = hashlib.sha256(turn.ids.tobytes() + repr((stop, request.max_tokens)).encode()).digest()[:8]
        self._times_asked[mark] += 1
        key = f"{mark.hex()}-{self._times_asked[mark]}"
        seed = seed_from(self._seed, key)
        return SampleRequest(tuple(turn.ids), room, seed, limits.temperature, limits.top_p, stop), key

    def _parse(self, text: str, request: ModelRequest, key: str, *, is_whole: bool) -> tuple[Message, bool]:
        tools = [] if request.tool_choice == "none" else request.tools
        reply, is_malformed = self._renderer.parser.parse(text, tools, is_whole=is_whole)
        # An agent may write an id into a later prompt, so an attempt that is replayed must get the same ones.
        calls = [replace(call, id=f"call_{seed_from(key, n):08x}") for n, call in enumerate(reply.tool_calls)]
        content = reply.content if request.json_schema is None else _FENCED.sub(r"\1", reply.content)
        changes = {"content": content, "tool_calls": tuple(calls[:1] if request.one_call else calls)}
        return reply.model_copy(update=changes), is_malformed


def _goes_on(given: Sequence[Any], known: int) -> bool:
    """Returns whether the first new message is a tool's result, which can be read only after its call."""
    return any(isinstance(item, dict) and item.get("role") == "tool" for item in given[known : known + 1])


def _with_ids(reply: Message, echo: Message) -> Message:
    """Returns a reply with its calls under the ids that the client gave them, by which their results are ordered."""
    return reply.model_copy(update={"tool_calls": echo.tool_calls})


def _with_schema(messages: list[Message], schema: dict[str, Any] | None) -> list[Message]:
    """Our samplers cannot constrain decoding, so the format that a reply must have goes into the system prompt."""
    if schema is None:
        return messages
    told = _AS_JSON + f" It must fit this JSON schema: {json.dumps(schema, ensure_ascii=False)}" * bool(schema)
    count = next((number for number, message in enumerate(messages) if message.role != "system"), len(messages))
    return [*messages[:count], Message(role="system", content=told), *messages[count:]]
