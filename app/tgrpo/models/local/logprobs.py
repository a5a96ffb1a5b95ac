"""Logprobs under the distribution that tokens are sampled from, for sampling, scoring and training alike."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

_CHUNK_LOGITS = 2**23  # at a time on a CPU: 32 MB of them, whatever the vocabulary
_FEWEST_ROWS = 128  # in a chunk, below which the head's weights would be read too often


def sampling_logprobs(
    logits: torch.Tensor, temperature: float, top_p: float, targets: torch.Tensor | None = None
) -> torch.Tensor:
    """Returns logprobs for each row of logits, tempered and limited to the nucleus. Greedy decoding changes neither.

    A row's target stays in the nucleus, since it was there when it was sampled.
    """
    logits = logits.float()
    if temperature not in (0, 1):
        logits = logits / temperature
    if top_p < 1 and temperature:
        ranked, order = logits.detach().softmax(-1).sort(descending=True)
        outside = torch.zeros_like(order, dtype=torch.bool).scatter(-1, order, ranked.cumsum(-1) - ranked >= top_p)
        if targets is not None:
            outside.scatter_(-1, targets[:, None], value=False)
        logits = logits.masked_fill(outside, -torch.inf)
    return logits.log_softmax(-1)


def chunk_rows(model: Any, device_type: str) -> int:
    logits = _CHUNK_LOGITS * (1 if device_type == "cpu" else 8)
    return max(logits // int(model.config.get_text_config().vocab_size), _FEWEST_ROWS)


class Head:
    """Splits a model's forward pass before its output layer, so that a whole sequence's logits never exist."""

    def __init__(self, model: Any) -> None:
        self._model, self._layer, config = model, model.get_output_embeddings(), model.config.get_text_config()
        self._rows = chunk_rows(model, model.device.type)
        cap = getattr(config, "final_logit_softcapping", None)
        factors = (getattr(config, name, None) or 1 for name in ("logit_scale", "lm_head_multiplier", "logits_scaling"))
        scale = next(factors) * next(factors) / next(factors)
        self._finish: Callable[[torch.Tensor], torch.Tensor] = (
            (lambda logits: (logits / cap).tanh() * cap)
            if cap
            else (lambda logits: logits * scale if scale != 1 else logits)
        )
        self._is_split = self._can_split()

    def _can_split(self) -> bool:
        """A model that does more than we know to its logits computes them itself. Large ones show any cap."""
        states: list[torch.Tensor] = []

        def enlarge(_: object, arguments: tuple[torch.Tensor, ...]) -> torch.Tensor:
            states.append(arguments[0] * 8)
            return states[-1]

        with torch.no_grad():
            with self._layer.register_forward_pre_hook(enlarge):
                whole = self._model(torch.tensor([[5, 6, 7]], device=self._model.device), use_cache=False).logits
            ours = self._finish(self._layer(states[0])) if len(states) == 1 else whole[:0]
        slack = 1e-5 if self._model.dtype == torch.float32 else 0.02
        return ours.shape == whole.shape and torch.allclose(ours.float(), whole.float(), rtol=slack, atol=slack)

    def states(self, tokens: torch.Tensor, kept: Sequence[int], **inputs: torch.Tensor) -> torch.Tensor:
        """Runs the model on one row of tokens, and returns what its output layer would get at the kept positions."""
        if not self._is_split:
            logits: torch.Tensor = self._model(tokens, use_cache=False, **inputs).logits[0, list(kept)]
            return logits
        caught: list[torch.Tensor] = []

        def catch(_: object, arguments: tuple[torch.Tensor, ...]) -> torch.Tensor:
            caught.append(arguments[0])
            return arguments[0][:, :1].detach()

        with self._layer.register_forward_pre_hook(catch):
            self._model(tokens, use_cache=False, **inputs)
        return caught[0][0, list(kept)]

    def _logits(self, states: torch.Tensor) -> torch.Tensor:
        return self._finish(self._layer(states)) if self._is_split else states

    def logprobs(self, states: torch.Tensor, targets: torch.Tensor, temperature: float, top_p: float) -> torch.Tensor:
        """Returns the logprob of each row's target. It can be differentiated, and holds one chunk at a time."""

        def picked_of(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
            return sampling_logprobs(self._logits(rows), temperature, top_p, wanted).gather(1, wanted[:, None])[:, 0]

        if torch.is_grad_enabled() and any(weight.requires_grad for weight in self._layer.parameters()):
            chunks = zip(states.split(self._rows), targets.split(self._rows), strict=True)
            return torch.cat([checkpoint(picked_of, *chunk, use_reentrant=False) for chunk in chunks])
        values, slopes = [], list[torch.Tensor]()
        for rows, wanted in zip(states.detach().split(self._rows), targets.split(self._rows), strict=True):
            rows.requires_grad_(states.requires_grad)
            picked = picked_of(rows, wanted)
            values.append(picked.detach())
            # A row's logprob depends on that row alone, so one backward pass gives the slope of each.
            slopes += torch.autograd.grad(picked.sum(), rows) if states.requires_grad else []
        if not slopes:
            return torch.cat(values)
        linear = (states.float() * torch.cat(slopes)).sum(-1)
        return torch.cat(values) + (linear - linear.detach())
