"""The local sampler: concurrent requests are decoded together as memory allows, and new ones join between tokens."""

import asyncio
import math
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.log import log
from tgrpo.core.records import Completion, Weights
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import LocalSettings
from tgrpo.models.base import SampleRequest
from tgrpo.models.examples import Example
from tgrpo.models.health import SAMPLING_CAUSE, not_finite
from tgrpo.models.local.adapters import put_on_for_sampling, read_adapter
from tgrpo.models.local.architectures import longest_sequence
from tgrpo.models.local.devices import give_back_memory, is_out_of_memory, memory_for_us
from tgrpo.models.local.drawing import OwnBatching
from tgrpo.models.local.linear import prepare_for_sampling
from tgrpo.models.local.memory import Footprint
from tgrpo.models.local.model import load_base
from tgrpo.models.local.paged import PagedBatching, paging_for
from tgrpo.models.local.scoring import Scorer
from tgrpo.models.local.streams import Generation
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.saves import base_and_adapter, damage_in
from tgrpo.models.tokenizer import Tokenizer
from tgrpo.runtime.calls import count_call, metered, record

_samplers: "weakref.WeakSet[LocalSampler]" = weakref.WeakSet()


def release_caches() -> None:
    """Frees what this process's samplers hold besides the base's weights. They compute it again when they go on."""
    for sampler in list(_samplers):
        sampler.release()


class LocalSampler:
    """Samples from the base model, or from any adapter on this machine."""

    def __init__(self, base_model: str, settings: LocalSettings, tokenizer: Tokenizer) -> None:
        self._settings, self._tokenizer = settings, tokenizer
        self._name, self._start = base_and_adapter(base_model)
        self._base = load_base(self._name, settings)
        self._needs = Footprint(self._base, self._base.device.type)
        self._share = 1.0  # of the cache that should fit. It is halved when it does not
        with torch.inference_mode():
            wants_paging = settings.decoder == "paged" or (
                settings.decoder == "auto" and self._base.device.type != "cpu"
            )
            self._paging = paging_for(lambda: load_base(self._name, settings)) if wants_paging else None
        self._decoding: tuple[str | None, OwnBatching | PagedBatching] | None = None  # each with its adapter
        self._scoring: tuple[str | None, Scorer] | None = None
        self._waiting: list[Generation] = []
        self._serving: asyncio.Task[None] | None = None
        _samplers.add(self)

    @property
    def is_paged(self) -> bool:
        return self._paging is not None

    async def context_window(self, weights: Weights) -> int | None:
        return longest_sequence(self._base)

    async def sample(self, weights: Weights, request: SampleRequest) -> Completion:
        generation = Generation(weights.sampler_path, request, asyncio.get_running_loop().create_future())
        async with metered("sampler", request.usage(request.max_tokens)):
            self._waiting.append(generation)
            if self._serving is None or self._serving.done():
                self._serving = asyncio.create_task(self._serve())
            await generation.done
            record("sampler", request.usage(len(generation.logprobs)))
        return Completion(tokens=generation.sampled, logprobs=generation.logprobs)

    async def score(self, weights: Weights, example: Example) -> list[float]:
        await count_call("sampler", Usage(calls=1, input_tokens=len(example.tokens)))
        return await on_model_thread(lambda: self._score(weights.sampler_path, example))

    def release(self) -> None:
        was_decoding, self._decoding = bool(self._decoding), None
        for generation in list(self._waiting):
            generation.forget()
        if was_decoding:
            give_back_memory(self._base.device)

    def _score(self, adapter: str | None, example: Example) -> list[float]:
        if not self._scoring or self._scoring[0] != adapter:
            self._scoring = adapter, Scorer(self._with(adapter, load_base(self._name, self._settings)))
        try:
            return self._scoring[1].values(example)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        release_caches()
        return self._scoring[1].values(example)

    def _with(self, adapter: str | None, model: Any) -> Any:
        if adapter and (damage := damage_in(Path(adapter))):
            advice = "Workers of the local policy must see the run folder at the coordinator's path."
            raise ServiceError(Fault.LOST, f"{damage} {advice}")
        if folder := Path(adapter) if adapter else self._start:
            put_on_for_sampling(model, read_adapter(model, folder))
        return model

    async def _serve(self) -> None:
        while waiting := [generation for generation in self._waiting if not generation.done.done()]:
            self._waiting = waiting
            # The adapter changes only when no generation has begun, since the cache goes with it.
            lead = next((generation for generation in waiting if generation.logprobs), waiting[0])
            batch = [other for other in waiting if other.adapter == lead.adapter][: self._settings.sample_batch]
            failure = None
            try:
                await on_model_thread(partial(self._advance, batch))
            except Exception as error:
                failure = error
            for generation in (generation for generation in batch if not generation.done.cancelled()):
                if generation.has_ended:
                    generation.done.set_result(None)
                elif failure:
                    generation.done.set_exception(failure)
        self._waiting = []

    def _advance(self, batch: list[Generation]) -> None:
        try:
            with torch.inference_mode():
                self._batching_for(batch[0].adapter).advance(batch, self._extend)
            return
        except Exception as error:
            self.release()
            if not is_out_of_memory(error):
                raise
        give_back_memory(self._base.device)
        if self._capacity() <= len(batch[0].stream.tokens):
            problem = f"The sampler ran out of memory on one sequence of {len(batch[0].stream.tokens):,} tokens."
            raise ServiceError(
                Fault.FATAL, f"{problem} Free the device, or lower rollout.max_total_tokens in a new run."
            )
        self._share /= 2
        log.warning(f"The sampler ran out of memory, so it goes on with local.cache_tokens={self._capacity()}.")

    def _capacity(self) -> int:
        return int(self._share * self._needs.cache_tokens(self._settings, memory_for_us(self._base.device)))

    def _batching_for(self, adapter: str | None) -> OwnBatching | PagedBatching:
        if not self._decoding or self._decoding[0] != adapter:
            for sampler in [sampler for sampler in _samplers if sampler is self or not sampler._waiting]:
                sampler.release()
            model = self._with(adapter, prepare_for_sampling(load_base(self._name, self._settings)))
            self._needs = Footprint(model, model.device.type)  # with room for the trainer's copy of the adapter
            if self._paging:
                self._decoding = adapter, self._paging(model, self._capacity(), self._settings.sample_batch)
            else:
                self._decoding = adapter, OwnBatching(model, self._capacity(), self._needs.state_tokens)
        return self._decoding[1]

    def _extend(self, generation: Generation, token: int, logprob: float) -> None:
        if not math.isfinite(logprob):
            raise not_finite("The sampler's probabilities are", SAMPLING_CAUSE)
        generation.stream.tokens.append(token)
        generation.logprobs.append(logprob)
        count = len(generation.logprobs)
        endings = (
            (stop, generation.stream.tokens[-min(len(stop.encode()) + 1, count) :]) for stop in generation.request.stop
        )
        has_stopped = any(stop in self._tokenizer.decode(ending) for stop, ending in endings)
        generation.has_ended = has_stopped or token in self._tokenizer.end_tokens or generation.room <= 0
