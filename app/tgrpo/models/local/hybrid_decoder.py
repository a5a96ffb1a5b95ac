"""Decoding models with linear attention or Mamba layers, whose state cannot be shared by prefix."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer, LinearAttentionAndFullAttentionLayer, LinearAttentionLayer

from tgrpo.models.local.streams import PREFILL_CHUNK, Stream

_SPARE = 256  # tokens that the batch can grow by before its keys and values are copied


class HybridDecoder:
    """Decodes models such as Qwen3.5 as one batch.

    Each distinct prompt is read by itself, since padding would disturb a recurrent state. Its cache then joins the
    batch's, where keys and values are padded on the left. One that leaves is kept while there is room, so that after a
    tool call only the result is read.
    """

    def __init__(self, model: Any, cache_tokens: int, state_tokens: int) -> None:
        self._model, self._capacity, self._state_tokens = model, cache_tokens, state_tokens
        self._cache: Any = None
        self._read_so_far: dict[Stream, int] = {}  # for each row of the batch
        self._parked: dict[tuple[int, ...], Any] = {}  # caches of one row by their tokens, the oldest first

    def tokens_held(self, streams: Sequence[Stream], growth: Sequence[int]) -> int:
        return len(streams) * (max(len(stream.tokens) for stream in streams) + max(growth) + self._state_tokens)

    def next_logits(self, streams: Sequence[Stream]) -> torch.Tensor:
        staying, joining = (
            [s for s in self._read_so_far if s in streams],
            [s for s in streams if s not in self._read_so_far],
        )
        if joining or len(staying) < len(self._read_so_far):
            self._park_the_others(staying, joining)
        logits = dict(zip(staying, self._step(staying).split(1), strict=True)) if staying else {}
        if joining:
            read = {prompt: self._read(prompt) for prompt in dict.fromkeys(tuple(s.tokens) for s in joining)}
            logits |= {stream: read[tuple(stream.tokens)][0] for stream in joining}
            caches = [*[self._cache] * bool(staying), *(read[tuple(stream.tokens)][1] for stream in joining)]
            self._cache = _joined(caches, max(len(stream.tokens) for stream in streams))
        self._read_so_far = {stream: len(stream.tokens) for stream in logits}
        return torch.cat([logits[stream] for stream in streams])

    def _park_the_others(self, staying: Sequence[Stream], joining: Sequence[Stream]) -> None:
        """Keeps what a joining stream goes on from, and of the rest the latest that fit beside the batch."""
        rows = {
            tuple(s.tokens[:count]): row for row, (s, count) in enumerate(self._read_so_far.items()) if s not in staying
        }
        known = [*(tokens for tokens in self._parked if tokens not in rows), *rows]
        kept = {_longest_start(tuple(stream.tokens), known) for stream in joining}
        room = self._capacity - self.tokens_held([*staying, *joining], [_SPARE])
        for tokens in (tokens for tokens in reversed(known) if tokens not in kept):
            room -= len(tokens) + self._state_tokens
            kept |= {tokens} if room >= 0 else set()
        self._parked = {tokens: cache for tokens, cache in self._parked.items() if tokens in kept}
        leaving = {tokens: row for tokens, row in rows.items() if tokens in kept}
        if len(staying) < len(self._read_so_far):
            own = [row for row, stream in enumerate(self._read_so_far) if stream in staying]
            wanted = [([row], len(tokens)) for tokens, row in leaving.items()]
            width = max((self._read_so_far[stream] for stream in staying), default=0)
            *parked, self._cache = _split(self._cache, [*wanted, (own, width)])
            self._parked |= zip(leaving, parked, strict=True)

    def _read(self, prompt: tuple[int, ...]) -> tuple[torch.Tensor, Any]:
        """Returns the logits after a prompt, and its cache."""
        start = _longest_start(prompt, list(self._parked))
        cache, device = self._parked.pop(start, None), self._model.device
        for first in range(len(start), len(prompt), PREFILL_CHUNK):
            part = torch.tensor([prompt[first : first + PREFILL_CHUNK]], device=device)
            positions = torch.arange(first, first + part.shape[1], device=device)[None]
            output = self._model(part, position_ids=positions, cache=cache, use_cache=True, logits_to_keep=1)
            cache = output.cache
        return output.logits[:, -1], cache

    def _step(self, streams: Sequence[Stream]) -> torch.Tensor:
        device, width = self._model.device, max(len(stream.tokens) for stream in streams)
        lengths = torch.tensor([[len(stream.tokens)] for stream in streams], device=device)
        output = self._model(
            torch.tensor([stream.tokens[-1:] for stream in streams], device=device),
            attention_mask=(torch.arange(width, device=device) >= width - lengths).long(),
            position_ids=lengths - 1,
            cache=self._cache,
            use_cache=True,
        )
        logits: torch.Tensor = output.logits[:, -1]
        return logits


def _longest_start(prompt: tuple[int, ...], known: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    starts = (tokens for tokens in known if len(tokens) < len(prompt) and prompt[: len(tokens)] == tokens)
    return max(starts, key=len, default=())


class _AppendingLayer(DynamicLayer):  # type: ignore[misc]
    """Writes keys and values in place, where a layer's own `update` copies them all for each token."""

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        for name, new in (("keys", keys), ("values", values)):
            old, store = getattr(self, name), vars(self).get(f"all_{name}")
            width = old.shape[2] + new.shape[2]
            if store is None or store.shape[2] < width:
                setattr(self, f"all_{name}", store := torch.nn.functional.pad(old, (0, 0, 0, new.shape[2] + _SPARE)))
            store[:, :, old.shape[2] : width] = new
            setattr(self, name, store[:, :, :width])
        return self.keys, self.values


class _AppendingHybridLayer(LinearAttentionAndFullAttentionLayer):  # type: ignore[misc]
    update = _AppendingLayer.update


def _layer_of(parts: Sequence[tuple[Any, list[int] | slice]], width: int) -> Any:
    """Returns a new layer with some rows of each of some layers. Keys and values are padded or cut on the left."""
    first = parts[0][0]
    layer = copy.copy(first)
    vars(layer).update({name: dict(value) for name, value in vars(first).items() if isinstance(value, dict)})
    if isinstance(first, DynamicLayer) and first.is_initialized:
        for name in ("keys", "values"):
            pieces = [getattr(source, name)[rows] for source, rows in parts]
            padded = [torch.nn.functional.pad(piece, (0, 0, width - piece.shape[2], 0)) for piece in pieces]
            vars(layer).update({name: torch.cat(padded), f"all_{name}": None})
        layer.__class__ = _AppendingHybridLayer if isinstance(first, LinearAttentionLayer) else _AppendingLayer
    if isinstance(first, LinearAttentionLayer):
        layer.cumulative_length_linear = torch.full_like(first.cumulative_length_linear, width)
        for name in ("conv_states", "recurrent_states"):
            for number in (number for number, state in getattr(first, name).items() if state is not None):
                getattr(layer, name)[number] = torch.cat(
                    [getattr(source, name)[number][rows] for source, rows in parts]
                )
    return layer


def _empty_like(cache: Any) -> Any:
    empty = copy.copy(cache)
    empty.layers = []
    return empty


def _joined(caches: Sequence[Any], width: int) -> Any:
    """Returns one cache with the rows of all. They are emptied a layer at a time, so that little is held twice."""
    joined = _empty_like(caches[0])
    while caches[0].layers:
        joined.layers.append(_layer_of([(cache.layers[0], slice(None)) for cache in caches], width))
        for cache in {id(cache): cache for cache in caches}.values():
            del cache.layers[0]
    return joined


def _split(cache: Any, wanted: Sequence[tuple[list[int], int]]) -> list[Any]:
    """Empties a cache into one for each choice of rows and width."""
    parts = [_empty_like(cache) for _ in wanted]
    while cache.layers:
        layer = cache.layers.pop(0)
        for part, (rows, width) in zip(parts, wanted, strict=True):
            part.layers.append(_layer_of([(layer, rows)], width))
    return parts
