"""Next-token logits for many growing sequences.

`SharedDecoder` stores the keys and values of each distinct prefix once. A group's rollouts share their prompt,
a rollout's second turn finds its first, and identical sequences take one row of the batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, LinearAttentionLayer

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

    def next_logits(self, streams: Sequence[Stream], guesses: Sequence[list[int]]) -> Sequence[torch.Tensor]:
        """Returns for each stream a row of logits for its next token, and perhaps one after each of its guesses.

        `streams` must be all the live ones: what others stored may be dropped.
        """


def decoder_for(model: Any, cache_tokens: int) -> Decoder:
    if layer_types(model) <= {"full_attention", "sliding_attention"}:
        return SharedDecoder(model, cache_tokens)
    if all(type(layer) in (DynamicLayer, LinearAttentionLayer) for layer in DynamicCache(config=model.config).layers):
        return HybridDecoder(model) if "linear_attention" in layer_types(model) else PlainDecoder(model)
    return PlainDecoder(model)


class PlainDecoder:
    """Decodes one sequence at a time, which works for any model."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def next_logits(self, streams: Sequence[Stream], guesses: Sequence[list[int]]) -> Sequence[torch.Tensor]:
        rows = []
        for stream in streams:
            unseen = torch.tensor([stream.tokens if stream.cache is None else stream.tokens[-1:]])
            output = self._model(unseen.to(self._model.device), cache=stream.cache, use_cache=True, logits_to_keep=1)
            stream.cache = output.cache
            rows.append(output.logits[0, -1:])
        return rows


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
            if len(staying) < len(self._rows) or [self._rows[stream] for stream in staying] != list(
                range(len(staying))
            ):
                self._cache.reorder_cache(torch.tensor([self._rows[stream] for stream in staying]))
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
        for part in torch.tensor([prompt], device=self._model.device).split(_PREFILL_CHUNK, dim=1):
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
        is_wasteful = padded > min(_PREFILL_CHUNK, 1.2 * sum(lengths) + 16)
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
        self._capacity = self._sweep_at = cache_tokens
        self._slots: dict[tuple[int, int], int] = {}  # (the previous token's slot, token) -> slot; slot 0 is padding
        self._free: list[int] = []
        self._pool = _Pool()
        depth = model.config.get_text_config().num_hidden_layers
        self._cache = Cache(layers=[_PooledLayer(self._pool) for _ in range(depth)])

    def next_logits(self, streams: Sequence[Stream], guesses: Sequence[list[int]]) -> Sequence[torch.Tensor]:
        if len(self._slots) > self._sweep_at:
            self._keep_only(streams)
        # A last token gets its slot only after every prefill, since until the pass below it has no keys or values.
        unread = [
            _Span(stream, start, min(start + _PREFILL_CHUNK, len(stream.tokens) - 1))
            for stream in streams
            for start in range(self._assign(stream, len(stream.tokens) - 1), len(stream.tokens) - 1, _PREFILL_CHUNK)
        ]
        for spans in _prefill_batches(unread):
            count = max(span.end - span.start for span in spans)  # shorter ones read some stored tokens again
            self._forward([s.tokens[end - count : end] for s, _, end in spans], [s.slots[:end] for s, _, end in spans])
        extended = [Stream(s.tokens + guess, s.slots.copy()) for s, guess in zip(streams, guesses, strict=True)]
        for stream in extended:
            self._assign(stream, len(stream.tokens))
        distinct, count = {stream.slots[-1]: stream for stream in extended}, 1 + len(guesses[0])
        logits = self._forward(
            [s.tokens[-count:] for s in distinct.values()], [s.slots for s in distinct.values()], count
        )
        rows = dict(zip(distinct, logits, strict=True))
        return [rows[stream.slots[-1]] for stream in extended]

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
        for stream in streams:  # its latest tokens are stored, but it has not looked them up yet
            for token in stream.tokens[len(stream.slots) : -1]:
                if not (slot := self._slots.get((stream.slots[-1] if stream.slots else 0, token))):
                    break
                stream.slots.append(slot)
        live = {slot for stream in streams for slot in stream.slots}
        self._free += [slot for slot in self._slots.values() if slot not in live]
        self._slots = {key: slot for key, slot in self._slots.items() if slot in live}
        self._sweep_at = max(self._capacity, len(live) * 5 // 4)

    def _forward(self, tokens: list[list[int]], slots: list[list[int]], kept: int = 1) -> torch.Tensor:
        device, width, count = self._model.device, max(map(len, slots)), len(tokens[0])
        self._pool.table = torch.tensor([[0] * (width - len(row)) + row for row in slots], device=device)
        self._pool.seen = width - count
        output = self._model(
            torch.tensor(tokens, device=device),
            attention_mask=(self._pool.table > 0).long(),
            position_ids=torch.tensor([range(len(row) - count, len(row)) for row in slots], device=device),
            cache=self._cache,
            use_cache=True,
            logits_to_keep=kept,
        )
        logits: torch.Tensor = output.logits[:, -kept:]
        return logits
