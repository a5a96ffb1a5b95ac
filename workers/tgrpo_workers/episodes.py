"""Rollouts in a model's own form of tool calls: by a user's agent, or by the built-in tool loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from tgrpo.agents.episode import Episode, Paid
from tgrpo.agents.tool_loop import run_tool_loop
from tgrpo.agents.users_agent import AgentResult, run_agent
from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Entry, Finish, Observation, Question, Rollout, ToolCall, Weights
from tgrpo.core.settings.config import Config, RolloutSettings
from tgrpo.runtime.spec import RunSpec
from tgrpo.tools.toolbox import function_tools
from tgrpo_workers.resources import Resources

_MOST_PAYING_ATTEMPTS = 10  # an agent whose prompts differ each time pays anew after each outage


async def sampled_episode(
    resources: Resources,
    config: Config,
    weights: Weights,
    limits: RolloutSettings,
    seed: int,
    paid: Paid | None = None,
    keep: Callable[[Paid], Awaitable[None]] | None = None,
) -> Episode:
    """Returns an episode whose replies the policy writes."""
    renderer, sampler = await resources.native_renderer(config), await resources.sampler(config)
    return Episode(renderer, limits, lambda asked, _: sampler.sample(weights, asked), seed, paid, keep)


async def run_episode(
    resources: Resources,
    spec: RunSpec,
    episode: Episode,
    question: Question,
    weights: Weights,
    use_tool: Callable[[ToolCall], Awaitable[Observation]],
) -> Rollout:
    if spec.config.agent.is_set:
        result = await _run_users_agent(resources, spec, episode, question)
    else:
        await run_tool_loop(episode, spec.system_prompt, question, function_tools(spec.config), use_tool)
        result = AgentResult()
    rollout = Rollout(weights=weights, calls=episode.calls, traceback=result.traceback, output=result.output)
    finish = episode.limit_reached or result.failure or (Finish.NO_TOOL_CALL if rollout.calls else Finish.NO_MODEL_CALL)
    return rollout.model_copy(update={"finish": finish, "entry": _entry(rollout, result, finish)})


async def _run_users_agent(resources: Resources, spec: RunSpec, episode: Episode, question: Question) -> AgentResult:
    """A fault of ours or of a service ends the attempt and is raised, whatever the agent makes of it."""
    (code,), seconds = spec.code["tools"], spec.config.agent.timeout_seconds
    async with (await resources.endpoint()).attempt(episode) as attempt:
        running = asyncio.create_task(
            run_agent(code, question, attempt.endpoint, seconds, lambda: bool(attempt.in_flight))
        )
        try:
            ends: list[asyncio.Future[Any]] = [running, attempt.fault]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            running.cancel()
            await asyncio.wait([running])
    error = None if running.cancelled() else running.exception()
    if attempt.fault.done():
        raise attempt.fault.result()
    if isinstance(error, ServiceError) and episode.paid.attempts >= _MOST_PAYING_ATTEMPTS:
        raise ServiceError(Fault.FATAL, f"{episode.paid.attempts} attempts at one rollout were paid for. {error}")
    return running.result()


def _entry(rollout: Rollout, result: AgentResult, finish: Finish) -> Entry:
    """An agent that failed has a blank answer, and so has one that the policy had no part in."""
    replies = [call.reply for call in rollout.calls]
    counts = {"tokens": rollout.sampled_tokens, "calls": sum(len(reply.tool_calls) for reply in replies)}
    if result.failure or not replies:
        return Entry(format=str(result.failure or Finish.NO_MODEL_CALL), **counts)
    last_is_an_answer = not (replies[-1].tool_calls or rollout.calls[-1].is_malformed)
    answer = (replies[-1].content * last_is_an_answer if result.answer is None else result.answer).strip()
    faults = {
        "no_answer": not answer,
        "bad_call": any(call.is_malformed for call in rollout.calls),
        "cut_off": finish is Finish.MAX_RESPONSE_TOKENS,
    }
    return Entry(answer=answer, format=next((name for name, holds in faults.items() if holds), "ok"), **counts)
