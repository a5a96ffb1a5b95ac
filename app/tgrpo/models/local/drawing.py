"""Sampling with our own decoders: which sequences fit in the cache, and drawing their tokens on the device."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tgrpo.models.local.decoders import decoder_for
from tgrpo.models.local.guesses import Guesser
from tgrpo.models.local.logprobs import sampling_logprobs
from tgrpo.models.local.streams import Generation

Extend = Callable[[Generation, int, float], None]
"""Adds a token and its logprob to a generation, and notes whether that ended it."""

_HEADROOM = 128  # tokens that each sequence must be able to grow by, before another is let in


def draw(logits: torch.Tensor, uniforms: Sequence[float], temperature: float, top_p: float) -> list[tuple[int, float]]:
    """Returns for each row the token at its `uniform` along the cumulative distribution, and that token's logprob."""
    logprobs = sampling_logprobs(logits, temperature, top_p)
    if temperature:
        cumulative = logprobs.exp().cumsum(-1, dtype=torch.float32 if logits.is_mps else torch.float64)
        places = cumulative.new_tensor(uniforms)[:, None] * cumulative[:, -1:]
        last = cumulative.argmax(-1, keepdim=True)  # the last that can be drawn, whatever is rounded
        tokens = torch.searchsorted(cumulative, places, right=True).minimum(last)
    else:
        tokens = logprobs.argmax(-1, keepdim=True)
    return list(zip(tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist(), strict=True))


class OwnBatching:
    """Decodes as many generations as its cache holds. One that is longer than the cache goes alone."""

    def __init__(self, model: Any, cache_tokens: int, state_tokens: int, guesser: Guesser) -> None:
        self._decoder = decoder_for(model, cache_tokens, state_tokens)
        self._capacity, self._guesser, self._running = cache_tokens, guesser, set[Generation]()

    def advance(self, waiting: Sequence[Generation], extend: Extend) -> None:
        """Draws a token for each generation that fits, and a further one for each guess that the draws bear out."""
        batch = self._admit(waiting)
        guesses = self._guesser.guesses([each.stream.tokens for each in batch], min(each.room for each in batch) - 1)
        logits = dict(zip(batch, self._decoder.next_logits([each.stream for each in batch], guesses), strict=True))
        drawn = {}
        for shape in {(each.request.temperature, each.request.top_p) for each in batch}:
            alike = [each for each in batch if (each.request.temperature, each.request.top_p) == shape]
            rows = [(each, ahead) for each in alike for ahead in range(len(logits[each]))]
            uniforms = [each.uniform(ahead) for each, ahead in rows]
            drawn |= dict(zip(rows, draw(torch.cat([logits[each] for each in alike]), uniforms, *shape), strict=True))
        for generation, guessed in zip(batch, guesses, strict=True):
            for ahead, guess in zip(range(len(logits[generation])), [*guessed, math.nan], strict=False):
                token, logprob = drawn[generation, ahead]
                self._guesser.learn(generation.stream.tokens, token)
                extend(generation, token, logprob)
                if token != guess or generation.has_ended:
                    break

    def _admit(self, waiting: Sequence[Generation]) -> list[Generation]:
        """Those that are running stay while they fit, and the youngest leave first."""

        def fit(batch: Sequence[Generation], headroom: int) -> bool:
            growth = [min(each.room, headroom) for each in batch]
            return not batch[1:] or self._decoder.tokens_held([each.stream for each in batch], growth) <= self._capacity

        batch = [each for each in waiting if each in self._running]
        while not fit(batch, 1):
            batch.pop().forget()
        if fit(waiting, _HEADROOM):
            batch = list(waiting)
        for newcomer in [each for each in waiting if each not in batch]:
            if not fit([*batch, newcomer], _HEADROOM):
                break
            batch.append(newcomer)
        for left_out in self._running.difference(batch):
            left_out.forget()
        self._running = set(batch)
        return batch
