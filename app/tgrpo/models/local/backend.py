"""The local backend's line in the table of policies."""

from tgrpo.models.base import PolicyBackend
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.local.trainer import LocalTrainer

BACKEND = PolicyBackend(
    sampler=lambda config, tokenizer, _: LocalSampler(config.policy.base_model, config.local, tokenizer),
    trainer=lambda config, _, folder: LocalTrainer(config.policy, config.local, folder),
)
