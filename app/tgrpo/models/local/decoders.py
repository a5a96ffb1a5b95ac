"""Next-token logits for many growing sequences, from the fastest decoder that suits the model."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, LinearAttentionLayer

from tgrpo.models.local.hybrid_decoder import HybridDecoder
from tgrpo.models.local.model import layer_types
from tgrpo.models.local.shared_decoder import SharedDecoder
from tgrpo.models.local.streams import Stream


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
