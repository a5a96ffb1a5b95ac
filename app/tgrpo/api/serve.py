"""Serving an agent with its tools, or its model alone, to other programs. It needs no Redis, and keeps nothing."""

import asyncio
import secrets
from dataclasses import replace
from functools import partial
from pathlib import Path

from tgrpo.agents.agent import Agent, begin
from tgrpo.agents.endpoint.chat_api import ChatBody
from tgrpo.agents.endpoint.connections import serve_until
from tgrpo.agents.endpoint.requests import Body, ModelReply, ModelRequest, Refusal
from tgrpo.agents.episode import Episode
from tgrpo.agents.jobs import ROLLOUT
from tgrpo.agents.tasks.base import check_tool_calls
from tgrpo.api.ask import lines_about
from tgrpo.core.errors import InputError
from tgrpo.core.listening import address_of, is_loopback_host, listen
from tgrpo.core.log import log
from tgrpo.core.plugins import running_with
from tgrpo.core.records import Finish, Message, Observation, Question, Rollout, ToolCall
from tgrpo.core.scrubbing import guard_secrets
from tgrpo.core.settings.requirements import capabilities_of, lacks
from tgrpo.core.settings.secrets import PluginTables
from tgrpo.core.threads import in_thread
from tgrpo.core.values import list_from
from tgrpo.models.base import SampleRequest
from tgrpo.models.tokenizer import Tokenizer
from tgrpo.runtime.calls import Caller, Timing, caller
from tgrpo.runtime.closing import closing_clients
from tgrpo.session.configuring import Invocation
from tgrpo.session.policy import EvaluatedPolicy, policy_to_evaluate
from tgrpo.session.workers import refuse
from tgrpo.web.serving.app import Narrate, Work, chat_app, model_app
from tgrpo_workers.episodes import run_episode, sampled_episode
from tgrpo_workers.resources import Resources

_MODEL_ALONE = {
    "task.kind": "agent",
    "tools.extra": (),
    "tools.definitions": (),
    "tools.search": "deepseek",
    "tools.index": "",
}


class ServedAgent:
    """Answers requests side by side, each with a rollout of its own."""

    def __init__(self, policy: EvaluatedPolicy) -> None:
        self._policy, self._config = policy, policy.config
        self._resources = Resources(policy.invocation.environment, sampling_slots=policy.config.concurrency.rollout)
        self._slots = asyncio.Semaphore(policy.config.concurrency.rollout)

    async def _agent(self) -> Agent:
        toolbox = await self._resources.toolbox(self._config)
        return await self._resources.agent(self._config, self._policy.weights, toolbox.use)

    async def _episode(self, body: Body) -> Episode:
        limits = (await self._resources.limits(self._config, self._policy.weights)).model_copy(update=body.sampling)
        return await sampled_episode(self._resources, self._config, self._policy.weights, limits, _seed_of(body))

    async def respond(self, body: Body, request: ModelRequest) -> ModelReply:
        """Answers as the model alone."""
        async with self._slots:
            return await (await self._episode(body)).respond(request)

    async def warm_up(self) -> None:
        """Loads the weights and starts the tool servers, so that what is wrong shows before any request."""
        agent, tools = await self._agent(), self._config.tools
        tokenizer = await self._resources.tokenizer(self._config)
        await agent.sample(SampleRequest(tuple(tokenizer.encode("Hello")), max_tokens=1, seed=0))
        for tool in tools.definitions:
            self._resources.servers[tool.server].require(tool.tool)
        for name in dict.fromkeys(tool.server for tool in tools.definitions):
            await self._resources.servers[name].tools(tools.timeout_seconds)

    async def _run_tool_loop(self, request: ChatBody, question: Question, narrate: Narrate) -> ModelReply:
        toolbox, policy = await self._resources.toolbox(self._config), self._policy

        async def use_tool(call: ToolCall) -> Observation:
            narrate(*lines_about(Message(role="assistant", content="", tool_calls=[call])))
            return await toolbox.use(call)

        async with self._slots:
            episode = await self._episode(request)
            rollout = await run_episode(self._resources, policy.spec, episode, question, policy.weights, use_tool)
        if not rollout.calls:
            raise Refusal(400, "The messages fill this agent's whole context.", "context_length_exceeded", "messages")
        return _reply(rollout, request, await self._resources.tokenizer(self._config))

    async def prepare(self, request: ChatBody, question: Question) -> Work:
        if self._config.is_native:
            return partial(self._run_tool_loop, request, question)
        agent, tokenizer, policy = await self._agent(), await self._resources.tokenizer(self._config), self._policy
        start = await in_thread(
            lambda: begin(agent.renderer, agent.task, policy.system_prompt, question, policy.weights)
        )
        if len(start.prompt.tokens) >= (limit := agent.limits.max_total_tokens):
            message = (
                f"The messages take {len(start.prompt.tokens):,} tokens, and this agent's whole context is {limit:,}."
            )
            raise Refusal(400, message, "context_length_exceeded", "messages")
        agent = replace(agent, limits=agent.limits.model_copy(update=request.sampling))

        async def work(narrate: Narrate) -> ModelReply:
            async def keep(rollout: Rollout) -> None:
                for line in lines_about(rollout.response[-1]):
                    narrate(line)

            async with self._slots:
                return _reply(await agent.run(start, _seed_of(request), keep), request, tokenizer)

        return work


def _seed_of(body: Body) -> int:
    return secrets.randbits(31) if body.seed is None else body.seed % 2**31


def _reply(rollout: Rollout, request: ChatBody, tokenizer: Tokenizer) -> ModelReply:
    """Returns the answer. A request's limit and stop strings apply to that, and not to the research before it."""
    answer, was_cut = rollout.entry.answer, rollout.finish is not Finish.NO_TOOL_CALL
    if not answer:
        log.warning("the agent gave no answer", format=rollout.entry.format, finish=str(rollout.finish))
    for stop in filter(None, list_from(request.stop)):
        answer = answer.partition(stop)[0]
    limit = request.token_limit
    if limit and len(tokens := tokenizer.encode(answer)) > limit:
        answer, was_cut = tokenizer.decode(tokens[:limit]).rstrip("\ufffd"), True
    read = len(rollout.prompt.tokens) + rollout.response_tokens - rollout.sampled_tokens
    return ModelReply(Message(role="assistant", content=answer), was_cut, read, rollout.sampled_tokens)


def key_for(invocation: Invocation, host: str, given: str, served: str) -> str:
    """Returns what clients must send. Only a server for this machine alone may go without."""
    key = given.strip() or invocation.environment.tgrpo_serve_api_key.get_secret_value()
    if not key and not is_loopback_host(host):
        raise InputError(
            f"--host {host} would let anyone who reaches the port use {served}. "
            "Set TGRPO_SERVE_API_KEY, or leave --host out."
        )
    guard_secrets("API_KEY", key)
    return key


async def serve_agent(
    invocation: Invocation,
    checkpoint: Path | None,
    host: str,
    port: int,
    key: str,
    drain: asyncio.Event,
    *,
    model_only: bool = False,
) -> None:
    """Serves until `drain` is set. Requests in hand are then finished."""
    key = key_for(invocation, host, key, "the agent and its tools")
    policy = policy_to_evaluate(invocation.with_fixed(_MODEL_ALONE) if model_only else invocation, checkpoint)
    config, environment = policy.config, invocation.environment
    if config.task.kind == "agent" and not model_only:
        raise InputError("This model works with your own agent. Add --model-only, and point the agent at this server.")
    if config.is_native:
        check_tool_calls(config, environment.tgrpo_model_hub)
    if missing := lacks(capabilities_of(environment), config, ROLLOUT.needs):
        raise refuse(missing)
    if limits := [f"budget.{name}" for name, limit in config.budget if limit]:
        flags = " ".join(f"--set {name}=none" for name in limits)
        raise InputError(f"`serve` counts no spend, so {limits[0]} cannot hold. To serve without it, add {flags}.")
    caller.set(Caller(Timing(patience_seconds=30, retry_wait_seconds=config.pipeline.retry_wait_seconds)))
    running_with.set(PluginTables(config))
    with listen(host, port) as listener:
        async with closing_clients():
            log.info("Loading the agent.")
            await (agent := ServedAgent(policy)).warm_up()
            log.info(f"Serving {(name := config.run.name)} at {address_of(listener)}/v1")
            app = model_app(name, key, agent.respond) if model_only else chat_app(name, key, agent.prepare)
            await serve_until(drain, app, listener)
