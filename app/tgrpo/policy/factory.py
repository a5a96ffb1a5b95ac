"""The sampler and the trainer that a run asks for. A backend's libraries are imported only when it is used."""

from pathlib import Path

from tgrpo.policy.base import Sampler, Trainer
from tgrpo.policy.tokenizer import Tokenizer
from tgrpo.services.models import on_model_thread
from tgrpo.settings.config import Config


async def make_sampler(config: Config, tokenizer: Tokenizer, concurrency: int) -> Sampler:
    def make() -> Sampler:
        if config.policy.backend == "local":
            from tgrpo.policy.local.sampler import LocalSampler

            return LocalSampler(config.policy.base_model, config.local, tokenizer)
        if config.policy.backend == "tinker":
            from tgrpo.policy.tinker import TinkerSampler

            return TinkerSampler(config.policy.base_model)
        from tgrpo.policy.trio import TrioSampler

        return TrioSampler(config.policy.base_model, concurrency)

    return await on_model_thread(make)


async def make_trainer(config: Config, tokenizer: Tokenizer, folder: Path) -> Trainer:
    def make() -> Trainer:
        if config.policy.backend == "local":
            from tgrpo.policy.local.trainer import LocalTrainer

            return LocalTrainer(config.policy, config.local, folder)
        if config.policy.backend == "tinker":
            from tgrpo.policy.tinker import TinkerTrainer

            return TinkerTrainer(config.policy)
        from tgrpo.policy.trio import TrioTrainer

        return TrioTrainer(config.policy, tokenizer)

    return await on_model_thread(make)
