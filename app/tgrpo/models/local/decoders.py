"""Next-token logits for many growing sequences, from the fastest of our decoders that is exact for the model."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Protocol

import torch

from tgrpo.models.local.architectures import ATTENTION_ONLY, HYBRID, rope_switch, type_of
from tgrpo.models.local.hybrid_decoder import HybridDecoder
from tgrpo.models.local.shared_decoder import SharedDecoder
from tgrpo.models.local.streams import Stream


class Decoder(Protocol):
    """Gives the next token's logits for sequences that grow a token at a time."""

    def next_logits(self, streams: Sequence[Stream]) -> torch.Tensor:
        """Returns for each stream a row of logits for its next token.

        `streams` must be all the live ones: what others stored may be dropped.
        """

    def tokens_held(self, streams: Sequence[Stream], growth: Sequence[int]) -> int:
        """Returns how much of the cache these streams take, once each has grown by so many tokens."""


def decoder_for(model: Any, cache_tokens: int, state_tokens: int = 0) -> Decoder:
    """A sequence's recurrent states take as much room as `state_tokens`."""
    if type_of(model) in ATTENTION_ONLY and (switch := rope_switch(model)):
        return LongRopeDecoder(model, switch, lambda: SharedDecoder(model, cache_tokens))
    if type_of(model) in ATTENTION_ONLY:
        return SharedDecoder(model, cache_tokens)
    if type_of(model) in HYBRID:
        return HybridDecoder(model, cache_tokens, state_tokens)
    return PlainDecoder(model, state_tokens)


def agrees_with_a_forward_pass(model: Any, prompt: list[int], tokens: list[int], logprobs: torch.Tensor) -> bool:
    logits = model(torch.tensor([prompt + tokens[:-1]], device=model.device), use_cache=False).logits
    expected = logits[0, len(prompt) - 1 :].float().log_softmax(-1)[range(len(tokens)), tokens].cpu()
    return torch.allclose(logprobs.cpu(), expected, atol=5e-4 if model.dtype == torch.float32 else 0.3)


class PlainDecoder:
    """Decodes one sequence at a time, which works for any model. It uses the model's cache if that proves exact."""

    def __init__(self, model: Any, state_tokens: int) -> None:
        self._model, self._state_tokens, self._switch = model, state_tokens, rope_switch(model)
        probe, rows, self._has_cache = Stream([5, 6, 7]), [], True
        with suppress(AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            for token in (8, 9, 10):
                rows.append(self._last_logits(probe)[0].float().log_softmax(-1)[token])
                probe.tokens.append(token)
        self._has_cache = len(rows) == 3 and agrees_with_a_forward_pass(model, [5, 6, 7], [8, 9, 10], torch.stack(rows))

    def next_logits(self, streams: Sequence[Stream]) -> torch.Tensor:
        return torch.cat(list(map(self._last_logits, streams)))

    def tokens_held(self, streams: Sequence[Stream], growth: Sequence[int]) -> int:
        return sum(len(stream.tokens) + self._state_tokens for stream in streams) + sum(growth)

    def _last_logits(self, stream: Stream) -> torch.Tensor:
        if len(stream.tokens) - 1 == self._switch:
            stream.cache = None
        unseen = torch.tensor(
            [stream.tokens if stream.cache is None else stream.tokens[-1:]], device=self._model.device
        )
        if not self._has_cache:
            return torch.clone(self._model(unseen, use_cache=False).logits[0, -1:])
        kept = {"logits_to_keep": 1} if self._model._supports_logits_to_keep() else {}
        output = self._model(unseen, cache=stream.cache, use_cache=True, **kept)
        stream.cache = output.cache
        return torch.clone(output.logits[0, -1:])


class LongRopeDecoder:
    """Keeps sequences past LongRoPE's switch apart from the others. One that crosses it is read again."""

    def __init__(self, model: Any, switch: int, make: Callable[[], Decoder]) -> None:
        self._switch, self._short, self._long = switch, make(), make()
        self._rotaries = [module for module in model.modules() if getattr(module, "rope_type", None) == "longrope"]

    def next_logits(self, streams: Sequence[Stream]) -> torch.Tensor:
        short = [stream for stream in streams if len(stream.tokens) <= self._switch]
        logits = dict(zip(short, self._short.next_logits(short) if short else [], strict=True))
        if long := [stream for stream in streams if stream not in logits]:
            for stream in long:
                stream.slots = [] if len(stream.tokens) - 1 == self._switch else stream.slots
            with ExitStack() as hooks:
                for rotary in self._rotaries:  # it goes by the highest position in a pass, so one is added and cut off
                    hooks.enter_context(rotary.register_forward_pre_hook(self._add_a_position, with_kwargs=True))
                    hooks.enter_context(rotary.register_forward_hook(lambda *call: [each[:, :-1] for each in call[2]]))
                logits |= zip(long, self._long.next_logits(long), strict=True)
        return torch.stack([logits[stream] for stream in streams])

    def tokens_held(self, streams: Sequence[Stream], growth: Sequence[int]) -> int:
        return 2 * self._short.tokens_held(streams, growth)  # each side's pool may fill in turn

    def _add_a_position(self, _: object, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        positions = named["position_ids"] if "position_ids" in named else given[1]
        return (given[0], torch.nn.functional.pad(positions, (0, 1), value=self._switch)), {}
