"""Decoding models with linear attention, whose state cannot be shared by prefix."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

from tgrpo.models.local.streams import PREFILL_CHUNK, Stream


class HybridDecoder:
    """Decodes models that mix attention with linear attention, such as Qwen3.5, as one batch.

    Each distinct prompt is read once, by itself, since padding would disturb a recurrent state. Its cache then joins
    the batch's, where keys and values are padded on the left.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None
        self._rows: dict[Stream, int] = {}

    def next_logits(self, streams: Sequence[Stream], guesses: Sequence[list[int]]) -> Sequence[torch.Tensor]:
        staying = [stream for stream in streams if stream in self._rows]
        joining = [stream for stream in streams if stream not in self._rows]
        parts, logits = [], []
        if staying:
            if (order := [self._rows[stream] for stream in staying]) != list(range(len(self._rows))):
                self._cache.reorder_cache(torch.tensor(order))
            logits.append(self._step(staying))
            parts.append(self._cache)
        read = {prompt: self._read(prompt) for prompt in {tuple(stream.tokens) for stream in joining}}
        for stream in joining:
            logits.append(read[tuple(stream.tokens)].logits[:, -1])
            parts.append(read[tuple(stream.tokens)].cache)
        width = max(len(stream.tokens) for stream in streams)
        self._cache = _joined(parts, width) if joining else self._cache
        self._rows = {stream: row for row, stream in enumerate([*staying, *joining])}
        rows = torch.cat(logits).split(1)
        return [rows[self._rows[stream]] for stream in streams]

    def _read(self, prompt: tuple[int, ...]) -> Any:
        output = None
        for part in torch.tensor([prompt], device=self._model.device).split(PREFILL_CHUNK, dim=1):
            output = self._model(part, cache=output and output.cache, use_cache=True, logits_to_keep=1)
        return output

    def _step(self, streams: Sequence[Stream]) -> torch.Tensor:
        device = self._model.device
        lengths = torch.tensor([[len(stream.tokens)] for stream in streams], device=device)
        width = int(self._cache.get_seq_length()) + 1
        output = self._model(
            torch.tensor([stream.tokens[-1:] for stream in streams], device=device),
            attention_mask=(torch.arange(width, device=device) >= width - lengths).long(),
            position_ids=lengths - 1,
            cache=self._cache,
            use_cache=True,
        )
        logits: torch.Tensor = output.logits[:, -1]
        return logits


def _joined(caches: Sequence[Any], width: int) -> Any:
    """Returns one cache with the rows of all. Keys and values are padded, or their padding cut, to `width`."""

    def aligned(states: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(states, (0, 0, width - states.shape[2], 0))

    joined = caches[0]
    for layers in zip(*(cache.layers for cache in caches), strict=True):
        first = layers[0]
        if isinstance(first, DynamicLayer):
            first.keys = torch.cat([aligned(layer.keys) for layer in layers])
            first.values = torch.cat([aligned(layer.values) for layer in layers])
            continue
        first.cumulative_length_linear.fill_(width)
        for kind in ("conv_states", "recurrent_states"):
            states = getattr(first, kind)
            states |= {
                n: torch.cat([getattr(layer, kind)[n] for layer in layers]) for n in states if states[n] is not None
            }
    return joined
