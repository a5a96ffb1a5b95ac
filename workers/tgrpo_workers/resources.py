"""The models and clients of one worker process, each made when a job first needs it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from async_lru import alru_cache

from tgrpo.agents.agent import Agent
from tgrpo.agents.tasks.base import native_renderer_for, task_for, tokenizer_for
from tgrpo.core import registry
from tgrpo.core.records import Observation, ToolCall, Weights
from tgrpo.core.settings.config import Config, EvaluatorSettings, RolloutSettings, RubricSettings, TeacherSettings
from tgrpo.core.settings.environment import Environment, bearer
from tgrpo.core.threads import in_thread
from tgrpo.models.base import PolicyBackend, Sampler, Trainer
from tgrpo.models.chat.client import Chat
from tgrpo.models.chat.requests import ChatModel
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.tokenizer import Tokenizer
from tgrpo.rewards.judges.factory import evaluator_chat, make_entailment_model, make_judge, writer_chat
from tgrpo.runtime.http import Endpoint
from tgrpo.runtime.queue.worker import Job
from tgrpo.runtime.spec import RunSpec
from tgrpo.tools.mcp.servers import McpServers
from tgrpo.tools.toolbox import Toolbox, make_toolbox

if TYPE_CHECKING:
    from tgrpo.agents.endpoint.recording import RecordingServer
    from tgrpo.models.native.renderer import NativeRenderer

RunJob = Job[RunSpec]


@dataclass
class HeldTrainer:
    """A trainer that one job at a time may use."""

    trainer: Trainer
    holds: Weights | None = None  # the saved state that the trainer is known to be in, untouched
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Resources:
    """Each attribute is an async function with a cache, so that jobs that ask at the same time share one result."""

    def __init__(self, environment: Environment, sampling_slots: int) -> None:
        self.environment, self._sampling_slots = environment, sampling_slots
        self.tokenizer = alru_cache(4, key=lambda config: (config.policy, config.task))(self._tokenizer)
        # An index may be rebuilt in place between runs, so each run has a toolbox of its own.
        self.toolbox = alru_cache(16, key=lambda config, run="": (config.tools, config.task, run))(self._toolbox)
        self.judge = alru_cache(16)(partial(make_judge, environment=environment))
        self.entailment = alru_cache(2)(make_entailment_model)
        self.evaluator = alru_cache(16)(self._evaluator)
        self.writer = alru_cache(16)(self._writer)
        self.native_renderer = alru_cache(4, key=lambda config: config.policy)(self._native_renderer)
        self.endpoint = alru_cache(1)(self._endpoint)
        self.servers = McpServers(environment)
        self.server = alru_cache(16)(self._server)
        self.sampler = alru_cache(2, key=_sampler_key)(self._sampler)
        self._trainers: dict[tuple[str, Hashable], HeldTrainer] = {}  # by run, and by what it was made from
        self._making_a_trainer = asyncio.Lock()

    async def agent(
        self, config: Config, weights: Weights, use_tool: Callable[[ToolCall], Awaitable[Observation]]
    ) -> Agent:
        """Returns the built-in agent of the tag protocol under some weights, within the model's window."""
        tokenizer, sampler, task = await self.tokenizer(config), await self.sampler(config), task_for(config)
        limits = await self.limits(config, weights)
        return Agent(task.renderer(tokenizer), task, limits, partial(sampler.sample, weights), use_tool)

    async def limits(self, config: Config, weights: Weights) -> RolloutSettings:
        window = await (await self.sampler(config)).context_window(weights)
        return config.rollout.model_copy(
            update={"max_total_tokens": min(config.rollout.max_total_tokens, window or 2**31)}
        )

    async def _native_renderer(self, config: Config) -> "NativeRenderer":
        return await in_thread(lambda: native_renderer_for(config, self.environment.tgrpo_model_hub))

    async def _endpoint(self) -> "RecordingServer":
        from tgrpo.agents.endpoint.recording import RecordingServer

        return RecordingServer()

    async def _tokenizer(self, config: Config) -> Tokenizer:
        return await in_thread(lambda: tokenizer_for(config, self.environment.tgrpo_model_hub))

    async def _toolbox(self, config: Config, run: str = "") -> Toolbox:
        return await in_thread(lambda: make_toolbox(config, self.environment, self.servers))

    async def _evaluator(self, settings: EvaluatorSettings) -> Chat:
        return evaluator_chat(settings, self.environment)

    async def _writer(self, settings: RubricSettings | TeacherSettings) -> Chat:
        return writer_chat(settings, self.environment)

    async def _server(self, model: str) -> Chat:
        url, headers = self.environment.tgrpo_server_url, bearer(self.environment.tgrpo_server_api_key)
        endpoint = Endpoint(
            "The model's server", settings="--server and TGRPO_SERVER_API_KEY", headers=headers, timeout=600
        )
        return Chat("sampler", endpoint, ChatModel(url, model))

    async def _sampler(self, config: Config) -> Sampler:
        tokenizer = await self.tokenizer(config)
        return await on_model_thread(lambda: _backend(config).sampler(config, tokenizer, self._sampling_slots))

    async def trainer(self, job: RunJob) -> HeldTrainer:
        """Returns the run's own trainer. Each live run keeps one, so that runs that share a worker need not restore."""
        config, folder = job.spec.config, Path(job.spec.folder)
        key = job.run, (folder, config.policy, config.local)
        async with self._making_a_trainer:
            if key not in self._trainers:
                tokenizer = await self.tokenizer(config)
                # Made before the others are let go, so that it can share their base model.
                made = await on_model_thread(lambda: _backend(config).trainer(config, tokenizer, folder))
                live = {run for run, _ in self._trainers if run != job.run and await job.is_running(run)}
                self._trainers = {other: held for other, held in self._trainers.items() if other[0] in live}
                self._trainers[key] = HeldTrainer(made)
            return self._trainers[key]


def _backend(config: Config) -> PolicyBackend:
    return cast(PolicyBackend, registry.load("policies", config.policy.backend))


def _sampler_key(config: Config) -> Hashable:
    """Returns what a sampler is made from. The rank counts, since some samplers hold adapters of their own."""
    policy = config.policy
    return policy.backend, policy.base_model, policy.lora_rank, config.tokenizer, config.local
