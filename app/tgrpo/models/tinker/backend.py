"""The tinker backend's line in the table of policies. It finds out whether the server is SkyRL."""

import os
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from tgrpo.core.concurrency import together
from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Weights
from tgrpo.core.settings.config import Config
from tgrpo.core.threads import in_thread
from tgrpo.models.base import HostedSave, PolicyBackend, Sampler, Trainer
from tgrpo.models.tinker.clients import TinkerSampler, TinkerTrainer, delete_save
from tgrpo.models.tinker.session import Session
from tgrpo.models.tinker.skyrl import DOWN, SkyRLSampler, SkyRLSession, SkyRLTrainer
from tgrpo.models.tokenizer import Tokenizer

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
        raise ServiceError(Fault.TRANSIENT, DOWN) from None
    if front_page.status_code in (502, 503, 504):
        raise ServiceError(Fault.TRANSIENT, DOWN)
    return SkyRLSession(address) if _SKYRL_NAME in front_page.text or "skyrl" in front_page.text.lower() else None


def _sampler(config: Config, tokenizer: Tokenizer, _: int) -> Sampler:
    if own := _skyrl():
        return SkyRLSampler(own, config.policy, tokenizer.end_tokens)
    return TinkerSampler(Session(), config.policy.base_model)


def _trainer(config: Config, *_: object) -> Trainer:
    return SkyRLTrainer(own, config.policy) if (own := _skyrl()) else TinkerTrainer(Session(), config.policy)


async def _download(config: Config, weights: Weights, folder: Path) -> None:
    if await in_thread(_skyrl):
        model, *_, name = str(weights.sampler_path).removeprefix("tinker://").split("/")
        address = os.environ["TINKER_BASE_URL"].rstrip("/")
        await _fetch(f"{address}/api/v1/training_runs/{model}/checkpoints/{name}/download", folder / "archive")
        return
    session = Session()
    client = await session.call(lambda service: service.create_training_client_from_state(weights.state_path))
    saved = await session.call(lambda _: client.save_weights_external(f"tgrpo-{uuid.uuid4().hex[:8]}", 3600))
    files = await session.call(lambda service: service._rest_client().get_external_weights_urls(saved.path))
    for name, url in files.urls.items():
        await _fetch(url, folder / Path(name).name)


async def _fetch(url: str, file: Path) -> None:
    try:
        async with httpx.AsyncClient(timeout=600, follow_redirects=True) as http, http.stream("GET", url) as response:
            with file.open("wb") as opened:
                async for chunk in response.raise_for_status().aiter_bytes():
                    opened.write(chunk)
    except httpx.HTTPStatusError as error:  # the errors' own text would show the signed address
        raise ServiceError(Fault.TRANSIENT, f"The download failed (HTTP {error.response.status_code}).") from None
    except httpx.HTTPError as error:
        raise ServiceError(Fault.TRANSIENT, f"The download failed ({type(error).__name__}).") from None


async def _list_saves() -> list[HostedSave]:
    """Goes through the training runs, since SkyRL cannot list an account's saves at once."""
    session, runs = await in_thread(_skyrl) or Session(), list[str]()

    async def saves_of(run: str) -> list[HostedSave]:
        found = (await session.call(lambda service: service._rest_client().list_checkpoints(run))).checkpoints
        return [HostedSave(c.tinker_path, c.size_bytes, partial(delete_save, session, c.tinker_path)) for c in found]

    def next_page(service: Any) -> Any:
        return service._rest_client().list_training_runs(100, len(runs))

    while page := (await session.call(next_page)).training_runs:
        runs += [run.training_run_id for run in page]
    return [save for saves in await together(map(saves_of, runs), at_once=8) for save in saves]


BACKEND = PolicyBackend(
    _sampler,
    _trainer,
    _download,
    "on Tinker, open the state of {path} in a training client, call save_weights_external, and fetch the files that "
    "get_external_weights_urls lists; on SkyRL, unpack its archive from the server's --checkpoints-base",
    list_saves=_list_saves,
)
