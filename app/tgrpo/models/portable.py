"""Making an adapter that peft and vLLM both apply whole. Either passes over a key that it does not expect."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from tgrpo.core.errors import InputError
from tgrpo.core.files import json_document
from tgrpo.models.saves import ADAPTER_CONFIG, ADAPTER_FILE

TEXT_ONLY_FOLDER = "text-only"  # in an export of a wrapped model
_PEFT = "base_model.model."
_WRAPPED = re.compile(r"^(base_model\.model\.)?(model\.language_model\.|language_model\.model\.)")
# For the types that AutoModelForCausalLM loads without their vision tower. Asking transformers would import torch.
_LAYERS_AT = dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe"), "model.language_model.layers.")
_LAYERS_AT["llama4"] = "language_model.model.layers."
_Tensors = dict[str, dict[str, Any]]  # each as its dtype, shape and data, which needs no torch


def as_text_only(key: str) -> str:
    """Returns a key or a layer's name as a text-only model has it. The local backend loads Qwen3.5 as one."""
    return _WRAPPED.sub(r"\1model.", key)


@dataclass(frozen=True)
class Layout:
    """How a model is published."""

    has_vision_tower: bool
    layers_at: str = ""  # where it then keeps its blocks, if AutoModelForCausalLM loads them under other keys


def layout_of(base_model: str) -> Layout:
    from huggingface_hub import hf_hub_download

    folder = Path(base_model)
    try:
        file = folder / "config.json" if folder.is_dir() else hf_hub_download(base_model, "config.json")
        config = json.loads(Path(file).read_bytes())
    except Exception:  # the hub's errors share no narrower class
        return (
            Layout(True, _LAYERS_AT["qwen3_5"])
            if re.search(r"qwen3\.[5-9]", base_model, re.IGNORECASE)
            else Layout(False)
        )
    return Layout("text_config" in config and "vision_config" in config, _LAYERS_AT.get(config.get("model_type"), ""))


def copy_adapter(source: Path, target: Path, base_model: str, layers_at: str = "") -> None:
    """Copies an adapter, with its blocks moved to `layers_at` if that is given. Its config names exactly its layers."""

    def renamed(key: str) -> str:
        key = key.replace("model.unembed_tokens.", "lm_head.")  # Tinker's name for the output layer
        return as_text_only(key).replace(f"{_PEFT}model.layers.", _PEFT + layers_at) if layers_at else key

    config = json.loads((source / ADAPTER_CONFIG).read_bytes())
    tensors = {renamed(key): value for key, value in safetensors.deserialize((source / ADAPTER_FILE).read_bytes())}
    if _fuse_projections(tensors):
        for pattern, size in (("rank_pattern", config["r"]), ("alpha_pattern", config.get("lora_alpha", 8))):
            config[pattern] = (config.get(pattern) or {}) | {"in_proj_qkv": 3 * size}
    if not config.get("target_parameters"):  # peft keeps those under names of its own
        config["target_modules"] = layers_in(tensors)
        config |= {"exclude_modules": None, "layers_to_transform": None, "layers_pattern": None}
    config |= {"base_model_name_or_path": base_model, "peft_type": "LORA", "task_type": "CAUSAL_LM"}
    target.mkdir(exist_ok=True)
    _write(tensors, target / ADAPTER_FILE)
    (target / ADAPTER_CONFIG).write_bytes(json_document(config))


def layers_in(keys: Iterable[str]) -> list[str]:
    """Returns the whole names of the layers that an adapter's tensors are for."""
    return sorted({key.partition(".lora_")[0].removeprefix(_PEFT) for key in keys if ".lora_" in key})


def highest_rank(adapter: Path) -> int:
    config = json.loads((adapter / ADAPTER_CONFIG).read_bytes())
    return int(max([config["r"], *(config.get("rank_pattern") or {}).values()]))


def _fuse_projections(tensors: _Tensors) -> bool:
    """Tinker trains Qwen3.5's `in_proj_qkv` as three layers. One LoRA of three times their rank computes the same."""
    layers = {found[1] for key in tensors if (found := re.match(r"(.*\.in_proj_)[qkv]\.lora_", key))}
    for layer in layers:
        try:
            downs, ups = ([tensors.pop(f"{layer}{part}.lora_{side}.weight") for part in "qkv"] for side in "AB")
        except KeyError as error:
            raise InputError(f"The adapter cannot be loaded in transformers, since it lacks {error.args[0]}.") from None
        rank = 3 * downs[0]["shape"][0]
        blocks = [np.frombuffer(up["data"], np.uint8).reshape(up["shape"][0], -1) for up in ups]
        diagonal = np.block([[block * (row == column) for column in range(3)] for row, block in enumerate(blocks)])
        stacked = b"".join(down["data"] for down in downs)
        tensors[f"{layer}qkv.lora_A.weight"] = downs[0] | {"shape": [rank, downs[0]["shape"][1]], "data": stacked}
        tensors[f"{layer}qkv.lora_B.weight"] = ups[0] | {"shape": [len(diagonal), rank], "data": diagonal.tobytes()}
    return bool(layers)


def _write(tensors: _Tensors, file: Path) -> None:
    ordered = sorted(tensors.items())
    ends = accumulate(len(tensor["data"]) for _, tensor in ordered)
    entries = {
        key: {"dtype": tensor["dtype"], "shape": tensor["shape"], "data_offsets": [end - len(tensor["data"]), end]}
        for (key, tensor), end in zip(ordered, ends, strict=True)
    }
    header = json.dumps({"__metadata__": {"format": "pt"}} | entries).encode()
    header += b" " * (-len(header) % 8)
    with file.open("wb") as opened:
        opened.writelines([len(header).to_bytes(8, "little"), header, *(tensor["data"] for _, tensor in ordered)])
