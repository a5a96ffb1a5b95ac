"""Putting a saved adapter on the sampler's model, and taking it off again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import safetensors.torch

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.models.local.linear import FrozenLinear
from tgrpo.models.portable import as_text_only
from tgrpo.models.saves import ADAPTER_FILE


def adapter_tensors(model: Any, folder: Path) -> dict[str, Any]:
    """Returns an adapter's tensors under this model's own keys."""
    tensors = safetensors.torch.load_file(folder / ADAPTER_FILE)
    is_wrapped = any(name.endswith("language_model") for name, _ in model.named_modules())
    return tensors if is_wrapped else {as_text_only(key): value for key, value in tensors.items()}


def put_on(model: Any, folder: Path) -> Callable[[], object]:
    """Applies an adapter in place, and returns the function that undoes it.

    In float32 on a CPU it is merged, which halves the cost of a token. In bfloat16, merging would round it away.
    """
    config, tensors = peft.LoraConfig.from_pretrained(folder), adapter_tensors(model, folder)
    modules = {f"base_model.model.{name}": module for name, module in model.named_modules()}
    layers = {name: modules.get(name) for name in {key.rpartition(".lora_")[0] for key in tensors}}
    if unknown := sorted(name for name, layer in layers.items() if layer is None):
        raise ServiceError(Fault.FATAL, f"The adapter at {folder} does not fit this model, which has no {unknown[0]}.")
    packed = {name: layer for name, layer in layers.items() if isinstance(layer, FrozenLinear)}
    if len(packed) < len(layers) or config.use_dora or config.use_rslora or config.alpha_pattern or config.rank_pattern:
        wrapped = peft.get_peft_model(model, config).eval()
        peft.set_peft_model_state_dict(wrapped, tensors)
        unload: Callable[[], object] = wrapped.unload
        return unload
    for name, layer in packed.items():
        down, up = (tensors[f"{name}.lora_{part}.weight"].float() for part in "AB")
        layer.use(layer.weight.addmm(up, down, alpha=config.lora_alpha / config.r))

    def restore() -> None:
        for layer in packed.values():
            layer.use(None)

    return restore
