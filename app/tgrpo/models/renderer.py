"""Renderers, which turn messages into token ids and sampled ids into a reply."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tgrpo.core.records import Message, ModelCall, Prompt, Rollout
from tgrpo.models.tags import after_opening, call_in, in_tags, joined, opening_of, split_transcript
from tgrpo.models.tokenizer import Tokenizer


class ParsedReply(NamedTuple):
    """What a renderer reads from sampled ids."""

    message: Message
    length: int  # how many of the ids belong to the reply: a sampler may run past its end
    has_end_token: bool


class Renderer(Protocol):
    """One way of writing a conversation with tools as token ids. Special tokens in a message stay text."""

    @property
    def stop(self) -> str | None:
        """The text at which a sampler should stop, besides an end token."""

    def render(self, system: str, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()) -> Prompt:
        """Returns the prompt of a call that continues no other."""

    def extend(self, call: ModelCall, messages: Sequence[Message]) -> Prompt:
        """Returns what follows a call's sampled ids, so that those are never encoded again."""

    def parse(self, sampled: Sequence[int]) -> ParsedReply: ...


@dataclass(frozen=True)
class TagRenderer:
    """The tag protocol. The system prompt describes the tools, and a reply's content keeps its tags."""

    tokenizer: Tokenizer
    stop: str | None = None
    reads_calls: bool = False  # without tools, a call is only text

    def render(self, system: str, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()) -> Prompt:
        text = self.tokenizer.render(system, in_tags(messages))
        told = [Message(role="system", content=system), *messages] if system else messages
        return Prompt(messages=told, tools=tools, tokens=self.tokenizer.encode(text), opening=opening_of(text))

    def extend(self, call: ModelCall, messages: Sequence[Message]) -> Prompt:
        shown = [
            message.model_copy(update={"content": self.tokenizer.escape_special_tokens(message.content)})
            for message in messages
        ]
        return Prompt(messages=shown, tokens=self.tokenizer.encode(joined(shown)))

    def parse(self, sampled: Sequence[int]) -> ParsedReply:
        # Some samplers run past the end token when they are given a stop string, and some past the stop string.
        end = next((index for index, token in enumerate(sampled) if token in self.tokenizer.end_tokens), len(sampled))
        text, length = self.tokenizer.decode(sampled[:end]), min(end + 1, len(sampled))
        if (stop := self.stop) and text.partition(stop)[2]:
            length = bisect_left(range(length), True, key=lambda count: stop in self.tokenizer.decode(sampled[:count]))
            text = self.tokenizer.decode(sampled[: min(end, length)])
        call = call_in(text) if self.reads_calls else None
        return ParsedReply(
            Message(role="assistant", content=text, tool_calls=[call] if call else ()), length, length > end
        )

    def replay(self, rollout: Rollout, transcript: str, end_token: int) -> Rollout:
        """Returns a new rollout as it would be if the policy wrote a transcript, turn by turn, and then ended."""
        for message in split_transcript(after_opening(transcript, rollout.prompt.opening)):
            if message.role == "tool":
                rollout = rollout.model_copy(update={"unsent": self.extend(rollout.calls[-1], [message])})
            else:
                rollout = rollout.with_call(self.tokenizer.encode(message.content), (), message)
        return rollout.with_call([end_token], (), Message(role="assistant", content=""))
