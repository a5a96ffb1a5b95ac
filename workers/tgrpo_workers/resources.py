"""The models and clients of one worker process, each made when a job first needs it."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from tgrpo.judges.base import Judge
from tgrpo.judges.factory import evaluator_chat, make_judge, rubric_chat
from tgrpo.policy.base import Sampler, Trainer
from tgrpo.policy.factory import make_sampler, make_trainer
from tgrpo.policy.tokenizer import Tokenizer, load_tokenizer
from tgrpo.queue.worker import Job
from tgrpo.records import Weights
from tgrpo.services.chat import Chat
from tgrpo.services.http import Endpoint
from tgrpo.services.shelf import Shelf
from tgrpo.services.threads import in_thread
from tgrpo.settings.config import Config
from tgrpo.settings.environment import Environment, bearer
from tgrpo.tools.toolbox import Toolbox, make_toolbox

T = TypeVar("T")


@dataclass
class HeldTrainer:
    trainer: Trainer
    holds: Weights | None = None  # the saved state that the trainer is known to be in, untouched
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Resources:
    def __init__(self, environment: Environment, sampling_slots: int) -> None:
        self._environment, self._sampling_slots = environment, sampling_slots
        self._clients, self._samplers, self._trainers = Shelf(size=32), Shelf(size=2), Shelf(size=2)

    async def _client(self, key: Hashable, make: Callable[[], T]) -> T:
        return await self._clients.get(key, lambda: in_thread(make))

    async def tokenizer(self, config: Config) -> Tokenizer:
        name = config.tokenizer
        return await self._client(("tokenizer", name), lambda: load_tokenizer(name, self._environment.tgrpo_model_hub))

    async def toolbox(self, config: Config, run: str = "") -> Toolbox:
        """Kept for each run, since an index may be rebuilt in place between runs."""
        return await self._client((config.tools, run), lambda: make_toolbox(config.tools, self._environment))

    async def judge(self, config: Config) -> Judge:
        return await self._clients.get(config.judge, lambda: make_judge(config.judge, self._environment))

    async def evaluator(self, config: Config) -> Chat:
        return await self._client(config.evaluator, lambda: evaluator_chat(config.evaluator, self._environment))

    async def rubric_writer(self, config: Config) -> Chat:
        return await self._client(config.rubrics, lambda: rubric_chat(config.rubrics, self._environment))

    async def server(self, model: str) -> Chat:
        url, headers = self._environment.tgrpo_server_url, bearer(self._environment.tgrpo_server_api_key)
        endpoint = Endpoint(
            "The model's server", settings="--server and TGRPO_SERVER_API_KEY", headers=headers, timeout=600
        )
        return await self._client(("server", model), lambda: Chat("sampler", endpoint, url, model))

    async def sampler(self, config: Config) -> Sampler:
        tokenizer, key = await self.tokenizer(config), (config.policy.backend, config.policy.base_model, config.local)
        return await self._samplers.get(key, lambda: make_sampler(config, tokenizer, self._sampling_slots))

    async def trainer(self, job: Job) -> HeldTrainer:
        config, folder, tokenizer = job.config, Path(job.spec.folder), await self.tokenizer(job.config)

        async def make() -> HeldTrainer:
            return HeldTrainer(await make_trainer(config, tokenizer, folder))

        return await self._trainers.get((job.delivery.run, folder, config.policy, config.local), make)
