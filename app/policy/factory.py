"""The sampler and the trainer that a run asks for. A backend's libraries are imported only when it is used."""

from functools import cache
from pathlib import Path
from typing import Any

from app.policy.base import Sampler, Trainer
from app.policy.tokenizer import Tokenizer
from app.services.models import LOADING
from app.settings.config import Config


@cache
def _trio_service(concurrency: int) -> Any:
    from app.policy.trio import connect

    return connect(concurrency)


def make_sampler(config: Config, tokenizer: Tokenizer, concurrency: int) -> Sampler:
    """Blocks."""
    with LOADING:
        if config.policy.backend == "local":
            from app.policy.local.sampler import LocalSampler

            return LocalSampler(config.policy.base_model, config.local, tokenizer)
        from app.policy.trio import TrioSampler

        return TrioSampler(_trio_service(concurrency), config.policy.base_model)


def make_trainer(config: Config, tokenizer: Tokenizer, folder: Path) -> Trainer:
    """Blocks."""
    with LOADING:
        if config.policy.backend == "local":
            from app.policy.local.trainer import LocalTrainer

            return LocalTrainer(config.policy, config.local, folder)
        from app.policy.trio import TrioTrainer

        # A service client of its own, so that a large batch never holds up sampling in the SDK's event loop.
        return TrioTrainer(_trio_service(1), config.policy, tokenizer)
