"""Putting a saved adapter on the sampler's model, and taking it off again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import safetensors.torch

from tgrpo.policy.local.model import PackedLinear

ADAPTER_FILE = "adapter_model.safetensors"


def put_on(model: Any, folder: Path) -> Callable[[], object]:
    """Applies an adapter in place, and returns the function that undoes it.

    In float32 on a CPU it is merged, which halves the cost of a token. In bfloat16, merging would round it away.
    """
    config, tensors = peft.LoraConfig.from_pretrained(folder), safetensors.torch.load_file(folder / ADAPTER_FILE)
    modules = {f"base_model.model.{name}": module for name, module in model.named_modules()}
    layers = {name: modules.get(name) for name in {key.rpartition(".lora_")[0] for key in tensors}}
    packed = {name: layer for name, layer in layers.items() if isinstance(layer, PackedLinear)}
    if len(packed) < len(layers) or config.use_dora or config.use_rslora or config.alpha_pattern or config.rank_pattern:
        unload: Callable[[], object] = peft.PeftModel.from_pretrained(model, folder).eval().unload
        return unload
    originals = {layer: layer.packed for layer in packed.values()}
    for name, layer in packed.items():
        down, up = (tensors[f"{name}.lora_{part}.weight"].float() for part in "AB")
        layer.pack(layer.weight.addmm(up, down, alpha=config.lora_alpha / config.r))

    def restore() -> None:
        for layer, original in originals.items():
            layer.packed = original

    return restore
