"""Next-token logits for many growing sequences.

`SharedDecoder` stores the keys and values of each distinct prefix once. A group's rollouts share their prompt,
a rollout's second turn finds its first, and identical sequences take one row of the batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from transformers.cache_utils import Cache, DynamicLayer

from tgrpo.policy.local.model import layer_types

_PREFILL_CHUNK = 1024


@dataclass(eq=False)
class Stream:
    """A sequence being extended, and what a decoder remembers about it."""

    tokens: list[int]
    slots: list[int] = field(default_factory=list)
    cache: Any = None


class Decoder(Protocol):
    """Gives the next token's logits for sequences that grow a token at a time."""

    def next_logits(self, streams: Sequence[Stream]) -> torch.Tensor:
        """Returns a row for each stream. `streams` must be all the live ones: what others stored may be dropped."""


def decoder_for(model: Any, cache_tokens: int) -> Decoder:
    if layer_types(model) <= {"full_attention", "sliding_attention"}:
        return SharedDecoder(model, cache_tokens)
    return PlainDecoder(model)


class PlainDecoder:
    """One sequence at a time, for models with recurrent layers, whose state cannot be shared token by token."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def next_logits(self, streams: Sequence[Stream]) -> torch.Tensor:
        rows = []
        for stream in streams:
            unseen = torch.tensor([stream.tokens if stream.cache is None else stream.tokens[-1:]])
            output = self._model(unseen.to(self._model.device), cache=stream.cache, use_cache=True, logits_to_keep=1)
            stream.cache = output.cache
            rows.append(output.logits[0, -1])
        return torch.stack(rows)


@dataclass
class _Pool:
    size: int = 1  # slots handed out so far
    table: torch.Tensor = field(default_factory=torch.Tensor)  # the next pass's slots, a row for each sequence
    seen: int = 0  # columns of `table` that are already stored


class _PooledLayer(DynamicLayer):  # type: ignore[misc]
    """One layer's keys and values, by slot."""

    def __init__(self, pool: _Pool) -> None:
        super().__init__()
        self._pool = pool
        self._stores: list[torch.Tensor | None] = [None, None]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, ...]:
        table, gathered = self._pool.table, []
        for index, states in enumerate((keys, values)):
            store = self._stores[index]
            if store is None or len(store) < self._pool.size:
                grown = states.new_zeros(self._pool.size * 3 // 2, states.shape[1], states.shape[3])
                if store is not None:
                    grown[: len(store)] = store
                store = self._stores[index] = grown
            store[table[:, -states.shape[2] :]] = states.transpose(1, 2)
            gathered.append(store.index_select(0, table.flatten()).unflatten(0, table.shape).transpose(1, 2))
        return tuple(gathered)

    def get_seq_length(self) -> int:
        return self._pool.seen


class SharedDecoder:
    """Decodes attention-only models, with the keys and values of each distinct prefix stored once."""

    def __init__(self, model: Any, cache_tokens: int) -> None:
        self._model = model
        self._capacity = self._sweep_at = cache_tokens
        self._slots: dict[tuple[int, int], int] = {}  # (the previous token's slot, token) -> slot; slot 0 is padding
        self._free: list[int] = []
        self._pool = _Pool()
        depth = model.config.get_text_config().num_hidden_layers
        self._cache = Cache(layers=[_PooledLayer(self._pool) for _ in range(depth)])

    def next_logits(self, streams: Sequence[Stream]) -> torch.Tensor:
        if len(self._slots) > self._sweep_at:
            self._keep_only(streams)
        # A last token gets its slot only after every prefill, since until the pass below it has no keys or values.
        for stream in streams:
            for start in range(self._assign(stream, len(stream.tokens) - 1), len(stream.tokens) - 1, _PREFILL_CHUNK):
                end = min(start + _PREFILL_CHUNK, len(stream.tokens) - 1)
                self._forward([stream.tokens[start:end]], [stream.slots[:end]])
        for stream in streams:
            self._assign(stream, len(stream.tokens))
        distinct = {stream.slots[-1]: stream for stream in streams}
        logits = self._forward([s.tokens[-1:] for s in distinct.values()], [s.slots for s in distinct.values()])
        rows = {slot: row for row, slot in enumerate(distinct)}
        return logits[[rows[stream.slots[-1]] for stream in streams]]

    def _assign(self, stream: Stream, end: int) -> int:
        """Gives a slot to each token before `end`. Returns the index of the first one that was not stored yet."""
        first_new = end
        for index in range(len(stream.slots), end):
            key = (stream.slots[-1] if index else 0, stream.tokens[index])
            if key not in self._slots:
                if not self._free:
                    self._free.append(self._pool.size)
                    self._pool.size += 1
                self._slots[key] = self._free.pop()
                first_new = min(first_new, index)
            stream.slots.append(self._slots[key])
        return first_new

    def _keep_only(self, streams: Sequence[Stream]) -> None:
        live = {slot for stream in streams for slot in stream.slots}
        self._free += [slot for slot in self._slots.values() if slot not in live]
        self._slots = {key: slot for key, slot in self._slots.items() if slot in live}
        self._sweep_at = max(self._capacity, len(live) * 5 // 4)

    def _forward(self, tokens: list[list[int]], slots: list[list[int]]) -> torch.Tensor:
        device, width, count = self._model.device, max(map(len, slots)), len(tokens[0])
        self._pool.table = torch.tensor([[0] * (width - len(row)) + row for row in slots], device=device)
        self._pool.seen = width - count
        output = self._model(
            torch.tensor(tokens, device=device),
            attention_mask=(self._pool.table > 0).long(),
            position_ids=torch.tensor([range(len(row) - count, len(row)) for row in slots], device=device),
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        logits: torch.Tensor = output.logits[:, -1]
        return logits
