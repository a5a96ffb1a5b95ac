"""The local sampler: one thread decodes all concurrent requests together, and new ones join between tokens."""

import asyncio
import queue
import random
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import torch

from app.errors import Fault, ServiceError
from app.policy.local.decoders import Stream, decoder_for
from app.policy.local.model import load_base
from app.policy.tokenizer import Tokenizer
from app.records import Completion, Usage, Weights
from app.services.calls import record
from app.services.models import LOADING
from app.settings.config import LocalSettings
from app.tasks.agent import SampleRequest


@dataclass(eq=False)
class _Generation:
    adapter: str | None
    request: SampleRequest
    stream: Stream
    draws: random.Random  # its own, so that what it samples does not depend on who shares the batch
    logprobs: list[float] = field(default_factory=list)
    done: Future[Completion] = field(default_factory=Future)


class LocalSampler:
    def __init__(self, base_model: str, settings: LocalSettings, tokenizer: Tokenizer) -> None:
        self._settings = settings
        self._tokenizer = tokenizer
        self._model = load_base(base_model, settings)
        self._adapted: Any = None
        self._adapter: str | None = None
        self._decoder = decoder_for(self._model, settings.cache_tokens)
        self._arrivals: queue.SimpleQueue[_Generation] = queue.SimpleQueue()
        self._running = threading.Lock()

    async def context_window(self, weights: Weights) -> int | None:
        return getattr(self._model.config.get_text_config(), "max_position_embeddings", None)

    async def sample(self, weights: Weights, request: SampleRequest) -> Completion:
        stream = Stream(list(request.prompt))
        generation = _Generation(weights.sampler_path, request, stream, random.Random(request.seed))
        self._arrivals.put(generation)
        if self._running.acquire(blocking=False):
            threading.Thread(target=self._serve, name="sampler", daemon=True).start()
        completion = await asyncio.wrap_future(generation.done)
        record("sampler", Usage(calls=1, input_tokens=len(request.prompt), output_tokens=len(completion.tokens)))
        return completion

    def _serve(self) -> None:
        """Ends when idle, so that an unused sampler can be freed."""
        waiting: list[_Generation] = []
        while True:
            with suppress(queue.Empty):
                while True:
                    waiting.append(self._arrivals.get(block=not waiting, timeout=5))
            if not waiting:
                self._running.release()
                if self._arrivals.empty() or not self._running.acquire(blocking=False):
                    return
                continue
            # Generations that have begun must stay in the batch, so the adapter changes only when there are none.
            lead = next((generation for generation in waiting if generation.logprobs), waiting[0])
            batch = [other for other in waiting if other.adapter == lead.adapter][: self._settings.sample_batch]
            try:
                self._use(batch[0].adapter)
                self._advance(batch)
            except Exception as error:
                self._decoder = decoder_for(self._model, self._settings.cache_tokens)
                for generation in batch:
                    with suppress(InvalidStateError):
                        generation.done.set_exception(error)
            waiting = [generation for generation in waiting if not generation.done.done()]

    def _use(self, adapter: str | None) -> None:
        if adapter == self._adapter:
            return
        if adapter and not Path(adapter, "adapter_config.json").is_file():
            advice = "Workers of the local policy must see the run folder at the coordinator's path."
            raise ServiceError(Fault.LOST, f"The weights at {adapter} are gone. {advice}")
        with LOADING:
            if self._adapted is not None:
                self._adapted.unload()
            self._adapted = self._adapter = None
            if adapter:  # left unmerged: merging into bfloat16 weights would round small updates away
                self._adapted = peft.PeftModel.from_pretrained(self._model, adapter).eval()
        self._adapter = adapter
        self._decoder = decoder_for(self._model, self._settings.cache_tokens)

    def _advance(self, batch: list[_Generation]) -> None:
        with torch.inference_mode():
            logits = self._decoder.next_logits([generation.stream for generation in batch]).float().cpu()
            logprobs = logits.log_softmax(-1)
        for generation, row in zip(batch, logprobs, strict=True):
            request = generation.request
            token = draw(row, request.temperature, request.top_p, generation.draws.random())
            generation.stream.tokens.append(token)
            generation.logprobs.append(float(row[token]))
            sampled = generation.stream.tokens[len(request.prompt) :]
            stopped = request.stop in self._tokenizer.decode(sampled[-len(request.stop) - 1 :])
            if stopped or token in self._tokenizer.end_tokens or len(sampled) >= request.max_tokens:
                with suppress(InvalidStateError):  # the caller may have gone
                    generation.done.set_result(Completion(tokens=sampled, logprobs=generation.logprobs))


def draw(logprobs: torch.Tensor, temperature: float, top_p: float, uniform: float) -> int:
    """The token at `uniform` along the tempered, truncated distribution."""
    if temperature == 0:
        return int(logprobs.argmax())
    probabilities = (logprobs / temperature).softmax(-1).double()
    if top_p < 1:
        ranked, order = probabilities.sort(descending=True)
        probabilities[order[ranked.cumsum(-1) - ranked >= top_p]] = 0
    cumulative = probabilities.cumsum(-1)
    return int(torch.searchsorted(cumulative, uniform * float(cumulative[-1]), right=True))
