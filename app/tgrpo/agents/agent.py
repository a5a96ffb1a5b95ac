"""The agent: sample, call a tool, append its result, sample again. A task without tools ends after one turn.

The whole response is one assistant message that only ever grows by token ids. Sampled ids are never re-encoded.
"""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import chain

from tgrpo.agents.tasks.base import Task, cut_off
from tgrpo.core.records import Completion, Finish, Observation, Question, Rollout, Segment, ToolCall, Weights
from tgrpo.core.settings.config import RolloutSettings
from tgrpo.core.text import seed_from
from tgrpo.models.base import SampleRequest
from tgrpo.models.tags import STOP, call_in, opening_of
from tgrpo.models.tokenizer import Codec
from tgrpo.tools.observations import wrap


def begin(codec: Codec, task: Task, system_prompt: str, question: Question, weights: Weights) -> Rollout:
    prompt = codec.render(system_prompt, task.conversation(question))
    return Rollout(weights=weights, prompt=codec.encode(prompt), opening=opening_of(prompt))


@dataclass(frozen=True)
class Agent:
    """Runs the loop of turns and tool results, within a rollout's limits."""

    codec: Codec
    task: Task
    limits: RolloutSettings
    sample: Callable[[SampleRequest], Awaitable[Completion]]
    use_tool: Callable[[ToolCall], Awaitable[Observation]]
    keep: Callable[[Rollout], Awaitable[None]]  # hears of each segment, so that a retry can go on from it

    async def run(self, rollout: Rollout, seed: int) -> Rollout:
        """Takes a new or a half-finished rollout to its end."""
        while True:
            awaits_result = bool(rollout.segments) and rollout.segments[-1].author == "policy"
            segment = await (self._result(rollout) if awaits_result else self._turn(rollout, seed))
            if segment is None:
                return self._finished(rollout, Finish.MAX_RESPONSE_TOKENS)
            allowed = self._turn_room(rollout)
            rollout = rollout.model_copy(update={"segments": (*rollout.segments, segment)})
            if segment.author == "policy" and (finish := self._finish_after(rollout, allowed)):
                return self._finished(rollout, finish)
            await self.keep(rollout)

    def _room(self, rollout: Rollout) -> int:
        limit = min(self.limits.max_response_tokens, self.limits.max_total_tokens - len(rollout.prompt))
        return limit - rollout.response_tokens

    def _turn_room(self, rollout: Rollout) -> int:
        room = self._room(rollout)
        return min(room, self.limits.max_turn_tokens or room)

    async def _turn(self, rollout: Rollout, seed: int) -> Segment | None:
        if self._room(rollout) <= 0:
            return None
        request = SampleRequest(
            prompt=tuple(chain(rollout.prompt, *(segment.tokens for segment in rollout.segments))),
            max_tokens=self._turn_room(rollout),
            seed=seed_from(seed, len(rollout.segments)),
            temperature=self.limits.temperature,
            top_p=self.limits.top_p,
            stop=self.task.stop,
        )
        completion = await self.sample(request)
        # Some samplers run past the end token when they are given a stop string.
        ends = (count for count, token in enumerate(completion.tokens, 1) if token in self.codec.end_tokens)
        tokens = completion.tokens[: next(ends, None)]
        text = self._text_of(tokens)
        if request.stop and text.partition(STOP)[2]:  # the sampler ran past the stop string
            end = bisect_left(range(len(tokens)), True, key=lambda count: STOP in self.codec.decode(tokens[:count]))
            tokens = tokens[:end]
            text = self._text_of(tokens)
        return Segment(author="policy", text=text, tokens=tokens, logprobs=completion.logprobs[: len(tokens)])

    def _text_of(self, tokens: Sequence[int]) -> str:
        return self.codec.decode(tokens[:-1] if self._ended(tokens) else tokens)

    def _ended(self, tokens: Sequence[int]) -> bool:
        return bool(tokens) and tokens[-1] in self.codec.end_tokens

    def _finish_after(self, rollout: Rollout, allowed: int) -> Finish | None:
        turn = rollout.segments[-1]
        if not self.task.tools or call_in(turn.text) is None:
            was_cut = len(turn.tokens) >= allowed and not self._ended(turn.tokens)
            return Finish.MAX_RESPONSE_TOKENS if was_cut else Finish.NO_TOOL_CALL
        if len(rollout.results) >= self.limits.max_tool_calls:
            return Finish.MAX_TOOL_CALLS
        if len(rollout.turns) >= self.limits.max_turns:
            return Finish.MAX_TURNS
        return Finish.MAX_RESPONSE_TOKENS if self._room(rollout) <= 0 else None

    async def _result(self, rollout: Rollout) -> Segment | None:
        call = call_in(rollout.segments[-1].text)
        assert call is not None, "a turn without a call ends the rollout"
        observation = await self.use_tool(call)
        last = len(rollout.results) + 1 >= min(self.limits.max_tool_calls, self.limits.max_turns - 1)
        body = self.task.label(self.codec.defuse(observation.body), rollout.segments)
        text = wrap(observation.model_copy(update={"body": body}), last=last)
        tokens = self.codec.encode(text)
        if len(tokens) >= self._room(rollout):
            return None
        return Segment(author="tool", text=text, tokens=tokens, tool=call.tool, failed=observation.failed)

    def _finished(self, rollout: Rollout, finish: Finish) -> Rollout:
        entry = self.task.read(rollout.segments, rollout.opening).model_copy(update={"tokens": rollout.sampled_tokens})
        if finish is Finish.MAX_RESPONSE_TOKENS and not rollout.transcript.rstrip().endswith("</answer>"):
            entry = cut_off(entry)
        return rollout.model_copy(update={"finish": finish, "entry": entry})
