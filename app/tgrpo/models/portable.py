"""Making an adapter that peft and vLLM both apply whole. Either passes over a key that it does not expect."""

import json
import re
import shutil
from pathlib import Path

from tgrpo.core.files import json_document
from tgrpo.models.saves import ADAPTER_CONFIG, ADAPTER_FILE

TEXT_ONLY_FOLDER = "text-only"  # in an export of a wrapped model
_PEFT = "base_model.model."
_TEXT_ONLY, _WRAPPED = f"{_PEFT}model.layers.", f"{_PEFT}model.language_model.layers."


def as_text_only(key: str) -> str:
    """Returns a key as a text-only model has it. The local backend loads Qwen3.5 as one."""
    return key.replace(_WRAPPED, _TEXT_ONLY)


def wraps_its_language_model(base_model: str) -> bool:
    """Returns whether the model is published with its text layers beside a vision tower, as Qwen3.5 is."""
    from huggingface_hub import hf_hub_download

    folder = Path(base_model)
    try:
        file = folder / "config.json" if folder.is_dir() else hf_hub_download(base_model, "config.json")
        config = json.loads(Path(file).read_bytes())
    except Exception:  # the hub's errors share no narrower class
        return bool(re.search(r"qwen3\.[5-9]", base_model, re.IGNORECASE))
    return "text_config" in config and "vision_config" in config


def copy_adapter(source: Path, target: Path, base_model: str, *, wrapped: bool) -> None:
    """Copies an adapter with keys for the `wrapped` or the text-only model. Its config names exactly its layers."""
    target.mkdir(exist_ok=True)

    def renamed(key: str) -> str:
        key = key.replace("model.unembed_tokens.", "lm_head.")  # Tinker's name for the output layer
        return key.replace(_TEXT_ONLY, _WRAPPED) if wrapped else as_text_only(key)

    # The names are in a JSON header before the data, so this needs no torch, whatever the tensors' type.
    with (source / ADAPTER_FILE).open("rb") as old, (target / ADAPTER_FILE).open("wb") as new:
        size = int.from_bytes(old.read(8), "little")
        header = {renamed(key): entry for key, entry in json.loads(old.read(size)).items()}
        written = json.dumps(header).encode()
        written += b" " * (-len(written) % 8)
        new.write(len(written).to_bytes(8, "little") + written)
        shutil.copyfileobj(old, new)
    layers = {as_text_only(key).rpartition(".lora_")[0].removeprefix(_PEFT).removeprefix("model.") for key in header}
    config = json.loads((source / ADAPTER_CONFIG).read_bytes()) | {
        "base_model_name_or_path": base_model,
        "target_modules": sorted(layers - {""}),
        "exclude_modules": None,
        "task_type": "CAUSAL_LM",
    }
    (target / ADAPTER_CONFIG).write_bytes(json_document(config))
