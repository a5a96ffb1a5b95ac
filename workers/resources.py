"""The models and clients of one worker process, each made when a job first needs it."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from redis.asyncio import Redis

from app.judges.base import Judge
from app.judges.factory import make_judge
from app.pipeline.cache import ToolCache
from app.pipeline.serving import Job
from app.policy.base import Sampler, Trainer
from app.policy.tokenizer import Tokenizer, load_tokenizer
from app.records import Weights
from app.services.shelf import Shelf
from app.services.threads import in_thread
from app.settings.config import Config
from app.settings.environment import Environment
from app.tools.toolbox import Toolbox, make_toolbox

T = TypeVar("T")


@dataclass
class HeldTrainer:
    trainer: Trainer
    holds: Weights | None = None  # the saved state that the trainer is known to be in, untouched
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Resources:
    def __init__(self, redis: Redis, environment: Environment, sampling_slots: int) -> None:
        self.cache = ToolCache(redis)
        self._environment, self._sampling_slots = environment, sampling_slots
        self._clients, self._samplers, self._trainers = Shelf(size=32), Shelf(size=2), Shelf(size=2)

    async def _client(self, key: Hashable, make: Callable[[], T]) -> T:
        return await self._clients.get(key, lambda: in_thread(make))

    async def tokenizer(self, config: Config) -> Tokenizer:
        name = config.tokenizer
        return await self._client(("tokenizer", name), lambda: load_tokenizer(name, self._environment.tgrpo_model_hub))

    async def toolbox(self, job: Job) -> Toolbox:
        tools = job.config.tools  # kept for each run, since an index may be rebuilt in place between runs
        return await self._client((tools, job.delivery.run), lambda: make_toolbox(tools, self._environment))

    async def judge(self, config: Config) -> Judge:
        return await self._client(config.judge, lambda: make_judge(config.judge, self._environment))

    async def _trio(self) -> Any:
        def connect() -> Any:
            from app.policy import trio

            return trio.connect(self._sampling_slots)

        return await self._client("trio", connect)

    async def sampler(self, config: Config) -> Sampler:
        policy = config.policy

        async def make() -> Sampler:
            if policy.backend == "local":
                tokenizer = await self.tokenizer(config)
                return await in_thread(lambda: _local().LocalSampler(policy.base_model, config.local, tokenizer))
            service = await self._trio()
            from app.policy.trio import TrioSampler

            return TrioSampler(service, policy.base_model)

        return await self._samplers.get((policy.backend, policy.base_model, config.local), make)

    async def trainer(self, job: Job) -> HeldTrainer:
        config, folder = job.config, Path(job.spec.folder)

        async def make() -> HeldTrainer:
            if config.policy.backend == "local":
                return HeldTrainer(await in_thread(lambda: _local().LocalTrainer(config.policy, config.local, folder)))
            service = await self._trio()
            from app.policy.trio import TrioTrainer

            return HeldTrainer(TrioTrainer(service, config.policy))

        return await self._trainers.get((job.delivery.run, folder, config.local), make)


def _local() -> Any:
    from app.services.models import LOADING

    with LOADING:  # transformers' lazy modules are not safe to import from two threads
        from app.policy.local import backend

    return backend
