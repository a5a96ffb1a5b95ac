"""How much memory sampling and training take, worked out from a model's shapes."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch

from tgrpo.core.settings.config import LocalSettings
from tgrpo.models.local.architectures import HYBRID, blocks_of, layer_types, longest_sequence, type_of
from tgrpo.models.local.linear import copies_weights
from tgrpo.models.local.logprobs import chunk_rows
from tgrpo.models.local.streams import PREFILL_CHUNK

GB = 2**30
_USABLE = {"cuda": 0.92, "mps": 0.8, "cpu": 0.7}  # the rest is left to fragmentation, and to other programs
_LIBRARIES = {"cuda": GB, "mps": GB, "cpu": GB // 2}  # on an accelerator, for the local judge and support model
_ADAPTER_BYTES = 20  # for a weight: itself, its gradient, Adam's two moments, and the sampler's copy
_STATE_ROWS = 256  # a recurrent layer's state is about so many times the model's width, in float32


class Footprint:
    """A model's needs in bytes. The model may be on the meta device."""

    def __init__(self, model: Any, device_type: str) -> None:
        config, size, kinds = model.config.get_text_config(), model.dtype.itemsize, layer_types(model)
        layer = config.per_layer_config[0]
        self._device_type, self._model, self._width = device_type, model, layer.hidden_size * size
        self.weights: int = (
            sum(weight.numel() * weight.element_size() for weight in _frozen(model)) + _LIBRARIES[device_type]
        )
        self.weights += _ADAPTER_BYTES * sum(w.numel() for name, w in model.named_parameters() if "lora_" in name)
        self._heads = getattr(layer, "num_attention_heads", 1)
        shared_heads = getattr(layer, "num_key_value_heads", None) or self._heads
        one_layer = 2 * shared_heads * (getattr(layer, "head_dim", None) or layer.hidden_size // self._heads) * size
        recurrent = sum(kind in ("linear_attention", "hybrid") for kind in kinds)
        attending = sum(kind not in ("linear_attention", "conv", "mlp", "moe") for kind in kinds)
        # While a layer attends, its keys and values are gathered. Without flash attention they are also repeated for
        # each head, under a mask.
        is_paged = device_type != "cpu" and type_of(model) not in HYBRID
        passing = one_layer + (one_layer * self._heads // shared_heads + PREFILL_CHUNK * size) * is_paged
        self.token: int = attending * one_layer + passing
        self.state_tokens = recurrent * _STATE_ROWS * layer.hidden_size * 4 // self.token
        self._blocks = [self._activations(block, layer, size) for block in blocks_of(model).values()]
        self._row: int = 4 * config.vocab_size

    def _activations(self, block: torch.nn.Module, config: Any, size: int) -> int:
        """Returns what a block keeps of one token for its backward pass: about each matrix's input and output."""
        matrices = [weight for weight in _frozen(block) if weight.dim() > 1]
        chosen = getattr(config, "num_experts_per_tok", None) or 1
        kept = size * sum(sum(weight.shape[-2:]) * (chosen if weight.dim() == 3 else 1) for weight in matrices)
        scanned = max((getattr(module, "value_dim", 0) for module in block.modules()), default=0)
        has_kernels = self._device_type == "cuda" and find_spec("fla")
        return kept + scanned * (16 if has_kernels else 100)  # linear attention, which plain PyTorch does in float32

    def training(self, tokens: int, *, checkpointing: bool) -> int:
        """Returns the peak of a backward pass over so many tokens."""
        kept = len(self._blocks) * self._width + max(self._blocks) if checkpointing else sum(self._blocks)
        scores = 10 * self._heads * tokens * (self._model.config._attn_implementation == "eager")
        scores += (
            self._model.dtype.itemsize
            * tokens
            * (not {"sliding_attention", "chunked_attention"}.isdisjoint(layer_types(self._model)))
        )  # a mask
        scores *= 1 if checkpointing else len(self._blocks)
        logits = 4 * self._row * min(chunk_rows(self._model, self._device_type), tokens)
        return int(self.weights + tokens * (kept + max(self._blocks) // 2 + scores) + logits)

    def sampling(self, cache_tokens: int, rows: int) -> int:
        copied = sum(w.numel() * 4 for w in _frozen(self._model)) * copies_weights(self._model, self._device_type)
        return (
            self.weights + copied + PREFILL_CHUNK * max(self._blocks) + 8 * rows * self._row + cache_tokens * self.token
        )

    def cache_tokens(self, settings: LocalSettings, memory: int) -> int:
        """Returns `local.cache_tokens`, or else as many as fit in `memory` and can be used."""
        room = (self.usable(memory) - self.sampling(0, settings.sample_batch)) // self.token
        useful = settings.sample_batch * ((longest_sequence(self._model) or 2**15) + self.state_tokens)
        return settings.cache_tokens or max(min(room, useful), PREFILL_CHUNK)

    def usable(self, memory: int) -> int:
        return int(_USABLE[self._device_type] * memory)


def _frozen(module: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [weight for name, weight in module.named_parameters() if "lora_" not in name]


@dataclass(frozen=True)
class MemoryPlan:
    """A step's peaks, in bytes, if every rollout is as long as the run allows."""

    longest: int
    sequences: int  # decoded together
    sampling: int
    training: int
    memory: int
    problem: str  # why it cannot fit, with the setting to change

    def __str__(self) -> str:
        return (
            f"With rollouts of up to {self.longest:,} tokens, sampling {self.sequences} at a time is estimated at "
            f"{self.sampling / GB:.1f} GB and training at {self.training / GB:.1f} GB, of {self.memory / GB:.1f} GB."
        )


def plan_memory(model: Any, settings: LocalSettings, longest: int, device_type: str, memory: int) -> MemoryPlan:
    """`model` carries its adapter. The cache is released for an update, so the two peaks do not add up."""
    needs, longest = Footprint(model, device_type), min(longest, longest_sequence(model) or longest)
    each, capacity = longest + needs.state_tokens, needs.cache_tokens(settings, memory)
    sequences = max(min(capacity // each, settings.sample_batch), 1)
    sampling = needs.sampling(max(capacity * (device_type != "cpu"), sequences * each), sequences)
    training = needs.training(max(longest, settings.micro_batch_tokens), checkpointing=settings.gradient_checkpointing)

    def fits(tokens: int) -> bool:
        return max(needs.training(tokens, checkpointing=True), needs.sampling(tokens + needs.state_tokens, 1)) <= memory

    problem = ""
    if not fits(longest):
        most = next((tokens for tokens in range(longest // 500 * 500, 0, -500) if fits(tokens)), 0)
        remedy = f"Set rollout.max_total_tokens={most}" if most else "Choose a smaller model, or check local.dtype"
        problem = f"A rollout of {longest:,} tokens does not fit in {memory / GB:.1f} GB. {remedy}."
    elif settings.cache_tokens and sampling > memory:
        problem = (
            f"The sampler's cache does not fit in {memory / GB:.1f} GB. Lower local.cache_tokens, or leave it unset."
        )
    return MemoryPlan(longest, sequences, sampling, training, memory, problem)
