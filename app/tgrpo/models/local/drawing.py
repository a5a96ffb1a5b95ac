"""Sampling with our own decoders: which sequences fit in the cache, and drawing their tokens on the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tgrpo.models.local.decoders import decoder_for
from tgrpo.models.local.logprobs import sampling_logprobs
from tgrpo.models.local.streams import Generation

Extend = Callable[[Generation, int, float], None]
"""Adds a token and its logprob to a generation, and notes whether that ended it."""

_BLOCK = 256
_HEADROOM = 128  # tokens that each sequence must be able to grow by, before another is let in


def draw(logits: torch.Tensor, uniforms: Sequence[float], temperature: float, top_p: float) -> list[tuple[int, float]]:
    """Returns for each row the token at its `uniform` along the cumulative distribution, and that token's logprob."""
    logprobs = sampling_logprobs(logits, temperature, top_p)
    if temperature:  # first a block of tokens and then one in it, which is much less to add up in float64
        blocks = torch.nn.functional.pad(logprobs.exp(), (0, -logprobs.shape[1] % _BLOCK)).unflatten(1, (-1, _BLOCK))
        precise = torch.float32 if logits.is_mps else torch.float64
        block, rest = _place(
            blocks.sum(-1).to(precise), torch.tensor(uniforms, dtype=precise, device=logits.device)[:, None]
        )
        tokens = block * _BLOCK + _place(blocks.take_along_dim(block[..., None], 1)[:, 0].to(precise), rest)[0]
    else:
        tokens = logprobs.argmax(-1, keepdim=True)
    return list(zip(tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist(), strict=True))


def _place(chances: torch.Tensor, uniforms: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the column that each row's `uniform` falls in, and how far into it. It is never one without a chance."""
    ends = chances.cumsum(-1)
    places = uniforms * ends[:, -1:]
    columns = torch.searchsorted(ends, places, right=True).minimum(ends.argmax(-1, keepdim=True))
    return columns, (1 - (ends.gather(1, columns) - places) / chances.gather(1, columns)).clamp(min=0)


class OwnBatching:
    """Decodes as many generations as its cache holds. One that is longer than the cache goes alone."""

    def __init__(self, model: Any, cache_tokens: int, state_tokens: int) -> None:
        self._decoder = decoder_for(model, cache_tokens, state_tokens)
        self._capacity, self._running = cache_tokens, set[Generation]()

    def advance(self, waiting: Sequence[Generation], extend: Extend) -> None:
        """Draws a token for each generation that fits."""
        batch = self._admit(waiting)
        logits = self._decoder.next_logits([each.stream for each in batch])
        shapes = [(each.request.temperature, each.request.top_p) for each in batch]
        for shape in set(shapes):
            rows = [row for row, own in enumerate(shapes) if own == shape]
            uniforms = [batch[row].draws.random() for row in rows]
            for row, drawn in zip(rows, draw(logits[rows], uniforms, *shape), strict=True):
                extend(batch[row], *drawn)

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
