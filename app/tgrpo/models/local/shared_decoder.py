"""Decoding attention-only models, with the keys and values of each distinct prefix stored once.

A group's rollouts share their prompt, a rollout's second turn finds its first, and identical sequences take one row
of the batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import Cache, DynamicLayer

from tgrpo.models.local.packing import shared_length
from tgrpo.models.local.streams import PREFILL_CHUNK, Stream

_SPARE = 256  # slots, beyond those in use
_KEPT_TOKENS = 16384  # of sequences that have ended, at least, in case they go on


@dataclass
class _Pool:
    capacity: int
    size: int = 1  # slots handed out so far
    written: torch.Tensor = field(default_factory=torch.Tensor)  # the slots of the next pass's tokens
    table: torch.Tensor = field(default_factory=torch.Tensor)  # the slots that each of its rows attends to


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
                size = max(min(2 * self._pool.size, self._pool.capacity), self._pool.size + _SPARE)
                grown = states.new_empty(size, states.shape[1], states.shape[3])
                grown[: 1 if store is None else len(store)] = 0 if store is None else store
                store = self._stores[index] = grown
            store[self._pool.written] = states.transpose(1, 2)
            gathered.append(store.index_select(0, table.flatten()).unflatten(0, table.shape).transpose(1, 2))
        return tuple(gathered)

    def get_seq_length(self) -> int:
        return self._pool.table.shape[1] - self._pool.written.shape[1]


class _Span(NamedTuple):
    stream: Stream
    start: int
    end: int


def _prefill_batches(spans: Sequence[_Span]) -> Iterator[list[_Span]]:
    """Yields runs of spans of about one length. They keep their order, since one may build on an earlier one."""
    batch: list[_Span] = []
    for span in spans:
        lengths = [each.end - each.start for each in (*batch, span)]
        padded = max(lengths) * len(lengths)
        is_wasteful = padded > min(PREFILL_CHUNK, 1.2 * sum(lengths) + 16)
        if batch and (is_wasteful or any(each.end < max(lengths) for each in (*batch, span))):
            yield batch
            batch = []
        batch.append(span)
    if batch:
        yield batch


class SharedDecoder:
    """Decodes attention-only models, with the keys and values of each distinct prefix stored once."""

    def __init__(self, model: Any, cache_tokens: int) -> None:
        self._model = model
        self._capacity, self._sweep_at = cache_tokens, min(cache_tokens, _KEPT_TOKENS)
        self._slots: dict[tuple[int, int], int] = {}  # (the previous token's slot, token) -> slot; slot 0 is padding
        self._free: list[int] = []
        self._pool = _Pool(cache_tokens)
        depth = model.config.get_text_config().num_hidden_layers
        self._cache = Cache(layers=[_PooledLayer(self._pool) for _ in range(depth)])

    def next_logits(self, streams: Sequence[Stream]) -> torch.Tensor:
        for stream in streams:
            self._look_up(stream)
        coming = sum(len(stream.tokens) - len(stream.slots) for stream in streams)
        if len(self._slots) + coming > self._sweep_at:
            self._keep_only(streams)
        # A last token gets its slot only after every prefill, since until the pass below it has no keys or values.
        unread = [
            _Span(stream, start, min(start + PREFILL_CHUNK, len(stream.tokens) - 1))
            for stream in streams
            for start in range(self._assign(stream, len(stream.tokens) - 1), len(stream.tokens) - 1, PREFILL_CHUNK)
        ]
        for spans in _prefill_batches(unread):
            count = max(span.end - span.start for span in spans)  # shorter ones read some stored tokens again
            self._forward([s.tokens[end - count : end] for s, _, end in spans], [s.slots[:end] for s, _, end in spans])
        for stream in streams:
            self._assign(stream, len(stream.tokens))
        distinct = {stream.slots[-1]: stream for stream in streams}
        logits = self._forward([s.tokens[-1:] for s in distinct.values()], [s.slots for s in distinct.values()])
        rows = {slot: row for row, slot in enumerate(distinct)}
        return logits[[rows[stream.slots[-1]] for stream in streams]]

    def tokens_held(self, streams: Sequence[Stream], growth: Sequence[int]) -> int:
        """What sequences share is counted once, where that matters."""
        ordered = sorted(stream.tokens for stream in streams)
        if (total := sum(map(len, ordered)) + sum(growth)) <= self._capacity:
            return total
        return total - sum(shared_length(before, after) for before, after in pairwise(ordered))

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

    def _look_up(self, stream: Stream) -> None:
        """Finds the slots of those of its tokens that are stored already."""
        for token in stream.tokens[len(stream.slots) : -1]:
            if not (slot := self._slots.get((stream.slots[-1] if stream.slots else 0, token))):
                break
            stream.slots.append(slot)

    def _keep_only(self, streams: Sequence[Stream]) -> None:
        live = {slot for stream in streams for slot in stream.slots}
        self._free += [slot for slot in self._slots.values() if slot not in live]
        self._slots = {key: slot for key, slot in self._slots.items() if slot in live}
        self._sweep_at = max(min(self._capacity, max(_KEPT_TOKENS, 2 * len(live))), len(live) + _SPARE)

    def _forward(self, tokens: list[list[int]], slots: list[list[int]]) -> torch.Tensor:
        """Reads equally many last tokens of each sequence, and returns the logits after the last."""
        width, count = max(map(len, slots)), len(tokens[0])
        places = [range(len(row) - count, len(row)) for row in slots]
        padded = [[0] * (width - len(row)) + row for row in slots]
        ids, positions, table = (torch.tensor(values, device=self._model.device) for values in (tokens, places, padded))
        self._pool.table, self._pool.written = table, table[:, -count:]
        inputs = {"attention_mask": (table > 0).long(), "position_ids": positions, "cache": self._cache}
        logits: torch.Tensor = self._model(ids, **inputs, use_cache=True, logits_to_keep=1).logits[:, -1]
        return logits
