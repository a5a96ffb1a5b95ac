"""The local sampler: all concurrent requests are decoded together, and new ones join between tokens."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Completion, Weights
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import LocalSettings
from tgrpo.models.base import SampleRequest
from tgrpo.models.examples import Example
from tgrpo.models.health import SAMPLING_CAUSE, not_finite
from tgrpo.models.local.adapters import put_on
from tgrpo.models.local.decoders import decoder_for
from tgrpo.models.local.guesses import Guesser
from tgrpo.models.local.linear import prepare_for_sampling
from tgrpo.models.local.logprobs import Head, sampling_logprobs
from tgrpo.models.local.model import load_base
from tgrpo.models.local.streams import Stream
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.saves import damage_in
from tgrpo.models.tokenizer import Tokenizer
from tgrpo.runtime.calls import count_call, metered, record


@dataclass(eq=False)
class _Generation:
    adapter: str | None
    request: SampleRequest
    stream: Stream
    draws: random.Random  # its own, so that what it samples does not depend on who shares the batch
    done: asyncio.Future[None]
    logprobs: list[float] = field(default_factory=list)

    @property
    def sampled(self) -> list[int]:
        return self.stream.tokens[len(self.request.prompt) :]


class LocalSampler:
    """Samples from the base model, or from any adapter on this machine."""

    def __init__(self, base_model: str, settings: LocalSettings, tokenizer: Tokenizer) -> None:
        self._settings = settings
        self._tokenizer = tokenizer
        self._model = load_base(base_model, settings)
        self._head, self._guesser = Head(self._model), Guesser()
        prepare_for_sampling(self._model)
        self._take_off: Callable[[], object] | None = None
        self._adapter: str | None = None
        self._decoder = decoder_for(self._model, settings.cache_tokens)
        self._waiting: list[_Generation] = []
        self._serving: asyncio.Task[None] | None = None

    async def context_window(self, weights: Weights) -> int | None:
        return getattr(self._model.config.get_text_config(), "max_position_embeddings", None)

    async def sample(self, weights: Weights, request: SampleRequest) -> Completion:
        stream, done = Stream(list(request.prompt)), asyncio.get_running_loop().create_future()
        generation = _Generation(weights.sampler_path, request, stream, random.Random(request.seed), done)
        async with metered("sampler", request.usage(request.max_tokens)):
            self._waiting.append(generation)
            if self._serving is None or self._serving.done():
                self._serving = asyncio.create_task(self._serve())
            await done
            record("sampler", request.usage(len(generation.logprobs)))
        return Completion(tokens=generation.sampled, logprobs=generation.logprobs)

    async def score(self, weights: Weights, example: Example) -> list[float]:
        await count_call("sampler", Usage(calls=1, input_tokens=len(example.tokens)))
        return await on_model_thread(lambda: self._score(weights.sampler_path, example))

    def _score(self, adapter: str | None, example: Example) -> list[float]:
        self._use(adapter)
        device, positions = self._model.device, example.positions
        with torch.inference_mode():
            states = self._head.states(torch.tensor([example.inputs], device=device), positions)
            targets = torch.tensor([example.tokens[position + 1] for position in positions], device=device)
            return list(self._head.logprobs(states, targets, example.temperature, example.top_p).tolist())

    async def _serve(self) -> None:
        while waiting := [generation for generation in self._waiting if not generation.done.done()]:
            self._waiting = waiting
            # Generations that have begun must stay in the batch, so the adapter changes only when there are none.
            lead = next((generation for generation in waiting if generation.logprobs), waiting[0])
            batch = [other for other in waiting if other.adapter == lead.adapter][: self._settings.sample_batch]
            failure = None
            try:
                await on_model_thread(partial(self._advance, batch))
            except Exception as error:
                failure, self._decoder = error, decoder_for(self._model, self._settings.cache_tokens)
            for generation in batch:
                if generation.done.cancelled():
                    continue
                if failure:
                    generation.done.set_exception(failure)
                elif self._has_ended(generation):
                    generation.done.set_result(None)

    def _has_ended(self, generation: _Generation) -> bool:
        request, sampled = generation.request, generation.sampled
        stopped = any(stop in self._tokenizer.decode(sampled[-len(stop.encode()) - 1 :]) for stop in request.stop)
        return stopped or sampled[-1] in self._tokenizer.end_tokens or len(sampled) >= request.max_tokens

    def _use(self, adapter: str | None) -> None:
        if adapter == self._adapter:
            return
        if adapter and (damage := damage_in(Path(adapter))):
            advice = "Workers of the local policy must see the run folder at the coordinator's path."
            raise ServiceError(Fault.LOST, f"{damage} {advice}")
        if self._take_off:
            self._take_off()
        self._take_off = self._adapter = None
        if adapter:
            self._take_off = put_on(self._model, Path(adapter))
        self._adapter = adapter
        for generation in self._waiting:  # any that has begun computes its keys and values again
            generation.stream = Stream(generation.stream.tokens)
        self._decoder = decoder_for(self._model, self._settings.cache_tokens)

    def _advance(self, batch: list[_Generation]) -> None:
        """Draws a token for each generation, and a further one for each guess that the draws bear out."""
        self._use(batch[0].adapter)
        room = min(generation.request.max_tokens - len(generation.logprobs) for generation in batch) - 1
        guesses = self._guesser.guesses([generation.stream.tokens for generation in batch], room)
        with torch.inference_mode():
            logits = self._decoder.next_logits([generation.stream for generation in batch], guesses)
        for generation, rows, guessed in zip(batch, logits, guesses, strict=True):
            for row, guess in zip(rows.cpu(), [*guessed, None], strict=False):
                if self._extend(generation, row) != guess or self._has_ended(generation):
                    break

    def _extend(self, generation: _Generation, logits: torch.Tensor) -> int:
        request = generation.request
        if not logits.max().isfinite():
            raise not_finite("The sampler's probabilities are", SAMPLING_CAUSE)
        logprobs = sampling_logprobs(logits, request.temperature, request.top_p)
        token = draw(logprobs, generation.draws.random()) if request.temperature else int(logits.argmax())
        self._guesser.learn(generation.stream.tokens, token)
        generation.stream.tokens.append(token)
        generation.logprobs.append(float(logprobs[token]))
        return token


def draw(logprobs: torch.Tensor, uniform: float) -> int:
    """Returns the token at `uniform` along the cumulative distribution."""
    cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
    return int(torch.searchsorted(cumulative, uniform * float(cumulative[-1]), right=True))
