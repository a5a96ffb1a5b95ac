"""The local backend's two classes. Importing this imports torch."""

from app.policy.local.sampler import LocalSampler
from app.policy.local.trainer import LocalTrainer

__all__ = ["LocalSampler", "LocalTrainer"]
