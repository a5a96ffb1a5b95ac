"""The tinker backend's line in the table of policies. It finds out whether the server is SkyRL."""

import os

import httpx

from tgrpo.errors import Fault, ServiceError
from tgrpo.policy.base import PolicyBackend, Sampler, Trainer
from tgrpo.policy.tinker.clients import TinkerSampler, TinkerTrainer
from tgrpo.policy.tinker.session import Session
from tgrpo.policy.tinker.skyrl import DOWN, SkyRLSampler, SkyRLSession, SkyRLTrainer
from tgrpo.policy.tokenizer import Tokenizer
from tgrpo.settings.config import Config

_SKYRL_NAME = "Tinker API Mock"  # what its front page calls it


def _skyrl() -> SkyRLSession | None:
    if not (address := os.environ.get("TINKER_BASE_URL", "")):
        return None
    try:
        front_page = httpx.get(address, timeout=20, trust_env=False)
    except httpx.InvalidURL as error:
        raise ServiceError(Fault.FATAL, f"TINKER_BASE_URL: {error}") from None
    except httpx.HTTPError:
        if address.startswith("https:"):  # it may be reachable only through a proxy that the SDK knows of
            return None
        raise ServiceError(Fault.PASSING, DOWN) from None
    if front_page.status_code in (502, 503, 504):
        raise ServiceError(Fault.PASSING, DOWN)
    return SkyRLSession(address) if _SKYRL_NAME in front_page.text or "skyrl" in front_page.text.lower() else None


def _sampler(config: Config, tokenizer: Tokenizer, _: int) -> Sampler:
    if own := _skyrl():
        return SkyRLSampler(own, config.policy, tokenizer.end_tokens)
    return TinkerSampler(Session(), config.policy.base_model)


def _trainer(config: Config, *_: object) -> Trainer:
    return SkyRLTrainer(own, config.policy) if (own := _skyrl()) else TinkerTrainer(Session(), config.policy)


BACKEND = PolicyBackend(_sampler, _trainer)
