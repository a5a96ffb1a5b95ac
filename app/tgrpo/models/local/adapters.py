"""LoRA adapters: which layers a new one trains, and putting a saved one on a model."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
from transformers.pytorch_utils import Conv1D

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.log import log
from tgrpo.core.settings.config import PolicySettings
from tgrpo.core.text import excerpt
from tgrpo.models.local.architectures import blocks_of, type_of
from tgrpo.models.local.linear import FrozenLinear, fuse_adapters
from tgrpo.models.portable import as_text_only, layers_in
from tgrpo.models.saves import ADAPTER_FILE

_PEFT = "base_model.model."
_TOWER = re.compile(r"\.(visual|vision_model|vision_tower|audio_tower|multi_modal_projector)\.")
_say_once = cache(lambda text: log.warning(text))
# These read the weight of Mamba's out_proj themselves, past any adapter on it.
_MAMBAS = ("mamba", "mamba2", "falcon_mamba", "falcon_h1", "nemotron_h")


@dataclass(frozen=True)
class Adapter:
    """A peft config, with tensors under one model's own keys. A new one has none."""

    config: Any
    tensors: dict[str, torch.Tensor]
    folder: Path | None = None


def new_adapter(model: Any, policy: PolicySettings) -> Adapter:
    """Returns a LoRA of scale 1 for the linear layers of all blocks, or of the top ones."""
    frozen = {"router", *["out_proj"] * (type_of(model) in _MAMBAS)}  # a router may return more than its product
    layers = [
        f"{block_name}.{name}"
        for block_name, block in list(blocks_of(model).items())[-(policy.lora_layers or 0) :]
        for name, layer in block.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and name.rpartition(".")[2] not in frozen
    ]
    if not layers:
        raise ServiceError(Fault.FATAL, f"{policy.base_model} has no linear layers to train. Check --base-model.")
    sizes = {"r": policy.lora_rank, "lora_alpha": policy.lora_rank}
    is_transposed = isinstance(model.get_submodule(layers[0]), Conv1D)
    config = peft.LoraConfig(**sizes, target_modules=layers, fan_in_fan_out=is_transposed, task_type="CAUSAL_LM")
    return Adapter(config, {})


def read_adapter(model: Any, folder: Path) -> Adapter:
    """Raises unless it is a LoRA that leaves the base's own weights as they are, since those are shared."""
    config = peft.PeftConfig.from_pretrained(folder)
    is_lora = config.peft_type == "LORA" and config.bias == "none" and not config.layer_replication
    if not is_lora or config.init_lora_weights not in (True, False, "gaussian", "eva", "orthogonal"):
        raise _misfit(folder, "it is not a plain LoRA. Merge it into its base, and name the merged model")
    if (folder / ADAPTER_FILE).is_file():
        tensors = safetensors.torch.load_file(folder / ADAPTER_FILE)
    else:
        tensors = peft.load_peft_weights(str(folder), device="cpu")
    is_text_only = not any(name.endswith("language_model") for name, _ in model.named_modules())
    if is_text_only and (text := {as_text_only(key): value for key, value in tensors.items()}).keys() != tensors.keys():
        tensors = {key: value for key, value in text.items() if not _TOWER.search(key)}
        if any(value.any() for key, value in text.items() if key not in tensors and "lora_B" in key):
            _say_once(f"{folder} also adapts the vision tower. Text does not use that part, and no export holds it.")
        if not config.target_parameters:
            config.target_modules, config.layers_to_transform = set(layers_in(tensors)), None
    for key, own in _own_weights(model).items():  # peft saves the embeddings too, where they may have been resized
        name = key.removesuffix(".weight").removesuffix(".base_layer")
        if key in tensors and not name.endswith(tuple(config.modules_to_save or ())):
            if not own.is_meta and not torch.equal(tensors[key].to(own), own):
                raise _misfit(folder, f"it replaces {name}. Merge it into its base, and name the merged model")
            del tensors[key]
    config.inference_mode = False
    return Adapter(config, tensors, folder)


def _own_weights(model: Any) -> dict[str, torch.Tensor]:
    embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
    layers = {name: layer for name, layer in model.named_modules() if layer in embeddings}
    return {f"{_PEFT}{n}{part}.weight": layer.weight for n, layer in layers.items() for part in ("", ".base_layer")}


def _misfit(folder: Path | None, why: str) -> ServiceError:
    return ServiceError(Fault.FATAL, f"The adapter{f' at {folder}' if folder else ''} does not fit this model: {why}.")


def with_adapter(model: Any, adapter: Adapter) -> Any:
    """Adds an adapter to a model in place, and returns peft's wrapper of it. No tensor is passed over."""
    try:
        wrapped = peft.get_peft_model(model, adapter.config).eval()
        unknown = peft.set_peft_model_state_dict(wrapped, adapter.tensors).unexpected_keys if adapter.tensors else []
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise _misfit(adapter.folder, excerpt(str(error)).rstrip(".")) from error
    if unknown:
        raise _misfit(adapter.folder, f"it has no {unknown[0].removeprefix(_PEFT).partition('.lora_')[0]}")
    fuse_adapters(wrapped)
    return wrapped


def put_on_for_sampling(model: Any, adapter: Adapter) -> None:
    """In float32 on a CPU, it is merged into the layers' packed copies. In 16 bits, merging would round it away."""
    config, modules = adapter.config, {f"{_PEFT}{name}": module for name, module in model.named_modules()}
    layers = {name: modules.get(name) for name in {key.rpartition(".lora_")[0] for key in adapter.tensors}}
    packed = {name: layer for name, layer in layers.items() if isinstance(layer, FrozenLinear) and layer.keeps_a_copy}
    is_unusual = config.use_rslora or config.alpha_pattern or config.rank_pattern or config.alora_invocation_tokens
    if is_unusual or len(adapter.tensors) != 2 * len(packed):
        with_adapter(model, adapter)
        return
    for name, layer in packed.items():
        down, up = (adapter.tensors[f"{name}.lora_{part}.weight"].float() for part in "AB")
        if (len(up), down.shape[1]) != layer.weight.shape:
            raise _misfit(adapter.folder, f"its {name.removeprefix(_PEFT)} has another size")
        layer.use(layer.weight.addmm(up, down, alpha=config.lora_alpha / config.r))


def what_is_trained(wrapped: Any) -> str:
    """Returns a line for the log."""
    model = wrapped.get_base_model()
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    blocks, owners = blocks_of(model), [name.partition(".lora_")[0].partition(".modules_to")[0] for name in trained]
    count = sum(any(name.startswith(f"{block}.") for name in trained) for block in blocks)
    kinds = dict.fromkeys(owner.removesuffix(".base_layer").rpartition(".")[2] for owner in owners)
    has_experts = any("experts" in name and weight.dim() == 3 for name, weight in model.named_parameters())
    return (
        f"A LoRA of rank {wrapped.active_peft_config.r} trains {', '.join(kinds)} in {count} of {len(blocks)} blocks: "
        f"{sum(weight.numel() for weight in trained.values()):,} weights."
        + " The routed experts stay frozen."
        * (has_experts and "experts" not in kinds)
    )
