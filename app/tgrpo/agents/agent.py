"""The agent: sample, call a tool, append its result, sample again. A task without tools ends after one turn.

Each model call continues the one before, so the ids only ever grow. Sampled ids are never encoded again.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import chain

from tgrpo.agents.tasks.base import Task, cut_off
from tgrpo.core.records import Completion, Finish, Message, Observation, Question, Rollout, ToolCall, Weights
from tgrpo.core.settings.config import RolloutSettings
from tgrpo.core.text import seed_from
from tgrpo.models.base import SampleRequest
from tgrpo.models.renderer import TagRenderer
from tgrpo.models.tags import joined

LAST_CALL_NOTICE = "No tool calls are left. Think, then write your final answer."


def begin(renderer: TagRenderer, task: Task, system_prompt: str, question: Question, weights: Weights) -> Rollout:
    """Returns a rollout whose first prompt is ready to be sent."""
    tools = [{"type": "function", "function": {"name": name}} for name in task.tools]
    return Rollout(weights=weights, calls=(), unsent=renderer.render(system_prompt, task.conversation(question), tools))


@dataclass(frozen=True)
class Agent:
    """Runs the loop of turns and tool results, within a rollout's limits."""

    renderer: TagRenderer
    task: Task
    limits: RolloutSettings
    sample: Callable[[SampleRequest], Awaitable[Completion]]
    use_tool: Callable[[ToolCall], Awaitable[Observation]]

    async def run(
        self, rollout: Rollout, seed: int, keep: Callable[[Rollout], Awaitable[None]] | None = None
    ) -> Rollout:
        """Takes a new or a half-finished rollout to its end. `keep` gets it after each reply and each result."""
        while True:
            if rollout.calls and not rollout.unsent.messages:
                rollout, finish = await self._add_result(rollout)
            else:
                rollout, finish = await self._add_call(rollout, seed)
            if finish:
                return self._finished(rollout, finish)
            if keep:
                await keep(rollout)

    def _room(self, rollout: Rollout) -> int:
        limit = min(self.limits.max_response_tokens, self.limits.max_total_tokens - len(rollout.prompt.tokens))
        return limit - rollout.response_tokens

    async def _add_call(self, rollout: Rollout, seed: int) -> tuple[Rollout, Finish | None]:
        if (room := self._room(rollout)) <= 0:
            return rollout, Finish.MAX_RESPONSE_TOKENS
        earlier = (ids for call in rollout.chain for ids in (call.prompt.tokens, call.sampled))
        request = SampleRequest(
            prompt=tuple(chain(*earlier, rollout.unsent.tokens)),
            max_tokens=min(room, self.limits.max_turn_tokens or room),
            seed=seed_from(seed, len(rollout.response)),
            temperature=self.limits.temperature,
            top_p=self.limits.top_p,
            stop=(self.renderer.stop,) if self.renderer.stop else (),
        )
        completion = await self.sample(request)
        reply, length, has_end_token = self.renderer.parse(completion.tokens)
        named = tuple(replace(call, id=f"call_{len(rollout.calls)}") for call in reply.tool_calls[:1])
        reply = reply.model_copy(update={"tool_calls": named})
        rollout = rollout.with_call(completion.tokens[:length], completion.logprobs[:length], reply)
        if not reply.tool_calls:
            was_cut = length >= request.max_tokens and not has_end_token
            return rollout, Finish.MAX_RESPONSE_TOKENS if was_cut else Finish.NO_TOOL_CALL
        if len(rollout.results) >= self.limits.max_tool_calls:
            return rollout, Finish.MAX_TOOL_CALLS
        if len(rollout.calls) >= self.limits.max_turns:
            return rollout, Finish.MAX_TURNS
        return rollout, Finish.MAX_RESPONSE_TOKENS if self._room(rollout) <= 0 else None

    async def _add_result(self, rollout: Rollout) -> tuple[Rollout, Finish | None]:
        (call,) = rollout.calls[-1].reply.tool_calls
        observation = await self.use_tool(call)
        content = self.task.label(observation.body, rollout.response)
        if len(rollout.results) + 1 >= min(self.limits.max_tool_calls, self.limits.max_turns - 1):
            content += f"\n{LAST_CALL_NOTICE}"
        result = Message(role="tool", content=content, tool_call_id=call.id, tool=call.tool, failed=observation.failed)
        unsent = self.renderer.extend(rollout.calls[-1], [result])
        if len(unsent.tokens) >= self._room(rollout):
            return rollout, Finish.MAX_RESPONSE_TOKENS
        return rollout.model_copy(update={"unsent": unsent}), None

    def _finished(self, rollout: Rollout, finish: Finish) -> Rollout:
        response = rollout.response
        entry = self.task.read(response, rollout.prompt.opening).model_copy(update={"tokens": rollout.sampled_tokens})
        if finish is Finish.MAX_RESPONSE_TOKENS and not joined(response).rstrip().endswith("</answer>"):
            entry = cut_off(entry)
        return rollout.model_copy(update={"finish": finish, "entry": entry})
