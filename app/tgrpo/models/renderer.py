"""From messages to token ids in our tags, and from sampled ids to a reply. `native/` has a model's own form."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tgrpo.core.records import Message, ModelCall, Prompt, Rollout
from tgrpo.models.tags import after_opening, call_in, in_tags, joined, opening_of, split_transcript
from tgrpo.models.tokenizer import Tokenizer


class ParsedReply(NamedTuple):
    """What a renderer reads from sampled ids."""

    message: Message
    length: int  # how many of the ids belong to the reply: a sampler may run past its end
    has_end_token: bool


def reply_in(tokenizer: Tokenizer, sampled: Sequence[int], stops: Sequence[str]) -> tuple[str, int, bool, str]:
    """Returns a reply's text, how many ids belong to it, whether the last is an end token, and its stop string if any.

    Some samplers run past the end token when they are given a stop string, and some past the stop string.
    """
    end = next((index for index, token in enumerate(sampled) if token in tokenizer.end_tokens), len(sampled))
    text, length = tokenizer.decode(sampled[:end]), min(end + 1, len(sampled))
    stop = min((stop for stop in stops if stop in text), key=text.index, default="")
    if stop and text.partition(stop)[2]:
        length = bisect_left(range(length), True, key=lambda count: stop in tokenizer.decode(sampled[:count]))
        text = tokenizer.decode(sampled[: min(end, length)])
    return text, length, length > end, stop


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
        text, length, has_end_token, _ = reply_in(self.tokenizer, sampled, [self.stop] if self.stop else [])
        call = call_in(text) if self.reads_calls else None
        return ParsedReply(
            Message(role="assistant", content=text, tool_calls=[call] if call else ()), length, has_end_token
        )

    def replay(self, rollout: Rollout, transcript: str, end_token: int) -> Rollout:
        """Returns a new rollout as it would be if the policy wrote a transcript, turn by turn, and then ended."""
        for message in split_transcript(after_opening(transcript, rollout.prompt.opening)):
            if message.role == "tool":
                rollout = rollout.model_copy(update={"unsent": self.extend(rollout.calls[-1], [message])})
            else:
                rollout = rollout.with_call(self.tokenizer.encode(message.content), (), message)
        return rollout.with_call([end_token], (), Message(role="assistant", content=""))
