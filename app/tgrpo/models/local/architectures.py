"""What we know of a model's architecture, and so which fast paths it may take.

A test compares each listed type with plain transformers. Any other is run as transformers runs it.
"""

from typing import Any

import torch
from transformers.modeling_layers import GradientCheckpointingLayer

ATTENTION_ONLY = frozenset(
    {"llama", "mistral", "ministral", "qwen2", "qwen3", "smollm3", "phi", "phi3", "olmo2", "olmo3", "granite", "gpt2"}
    | {"gemma", "gemma2", "gemma3_text", "gemma4_text", "cohere2", "glm4", "gpt_neox", "starcoder2"}
    | {"mixtral", "qwen2_moe", "qwen3_moe", "olmoe", "glm4_moe", "gpt_oss"}
)
HYBRID = frozenset({"qwen3_5_text", "qwen3_5_moe_text", "qwen3_next", "falcon_h1", "nemotron_h", "lfm2"})


def type_of(model: Any) -> str:
    return str(model.config.get_text_config().model_type)


def layer_types(model: Any) -> list[str]:
    """Returns what each layer remembers of earlier tokens, such as "full_attention" or "linear_attention"."""
    config = model.config.get_text_config()
    kind = "sliding_attention" if getattr(config, "sliding_window", None) else "full_attention"
    kind = "linear_attention" if getattr(model, "_is_stateful", False) else kind
    return list(getattr(config, "layer_types", None) or [kind] * config.num_hidden_layers)


def takes_tree_masks(model: Any) -> bool:
    """Returns whether sequences may share a row, each seeing only its own past."""
    return type_of(model) in ATTENTION_ONLY and set(layer_types(model)) == {"full_attention"}


def longest_sequence(model: Any) -> int | None:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def rope_switch(model: Any) -> int | None:
    """Returns the length past which LongRoPE, as in Phi-3, encodes all of a sequence's positions in another way."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    return int(rope["original_max_position_embeddings"]) if rope.get("rope_type") == "longrope" else None


def blocks_of(model: Any) -> dict[str, torch.nn.Module]:
    """Returns the language model's blocks by name, without those of a vision or audio tower."""
    inner = set(model.get_decoder().modules())
    modules = {name: module for name, module in model.named_modules() if module in inner}
    if blocks := {name: module for name, module in modules.items() if isinstance(module, GradientCheckpointingLayer)}:
        return blocks
    name, stack = max(  # a model with its own code
        ((name, module) for name, module in modules.items() if isinstance(module, torch.nn.ModuleList)),
        key=lambda found: sum(weight.numel() for weight in found[1].parameters()),
    )
    return {f"{name}.{number}": block for number, block in enumerate(stack)}
