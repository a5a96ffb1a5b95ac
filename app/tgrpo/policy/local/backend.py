"""The local backend's line in the table of policies."""

from tgrpo.policy.base import PolicyBackend
from tgrpo.policy.local.sampler import LocalSampler
from tgrpo.policy.local.trainer import LocalTrainer

BACKEND = PolicyBackend(
    sampler=lambda config, tokenizer, _: LocalSampler(config.policy.base_model, config.local, tokenizer),
    trainer=lambda config, _, folder: LocalTrainer(config.policy, config.local, folder),
)
