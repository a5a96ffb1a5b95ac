"""A local save: a peft adapter folder, with the optimizer's state beside it. Checking one needs no torch."""

import re
import uuid
from contextlib import suppress
from pathlib import Path

import orjson
import safetensors

from tgrpo.core.errors import InputError
from tgrpo.core.files import sha256_of
from tgrpo.core.ownership import MANIFEST, versions_written

ADAPTER_FILE, ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"
OPTIMIZER_FILE = "optimizer.safetensors"
SAVE_FILES = (ADAPTER_FILE, ADAPTER_CONFIG, OPTIMIZER_FILE, "README.md", MANIFEST)


def new_save_name(run: str, step: int) -> str:
    return f"tgrpo-{run}-step-{step}-{uuid.uuid4().hex[:6]}"


def origin_of(path: str) -> tuple[str, int] | None:
    """Returns the id of the run that made a save, local or hosted, and its step. None is for one that is not ours."""
    named = re.fullmatch(r"tgrpo-([0-9a-f]{12})-step-(\d+)-[0-9a-f]{6}(-state|-weights)?", path.rpartition("/")[2])
    return (named[1], int(named[2])) if named else None


def base_named_by(adapter: Path) -> str:
    """Returns the base model of a folder that holds a peft adapter, and nothing for any other."""
    if not (file := adapter / ADAPTER_CONFIG).is_file():
        return ""
    with suppress(AttributeError, ValueError):
        if isinstance(name := orjson.loads(file.read_bytes()).get("base_model_name_or_path"), str) and name:
            return str(Path(name).resolve()) if Path(name).is_dir() else name
    raise InputError(f"{file} names no base model. Set its base_model_name_or_path.")


def base_and_adapter(model: str) -> tuple[str, Path | None]:
    """Returns the model to load, and the adapter to put on it if `model` names one."""
    from huggingface_hub import snapshot_download
    from transformers.utils import find_adapter_config_file

    try:
        is_an_adapter = find_adapter_config_file(model)
    except (OSError, ValueError):  # loading it says why
        return model, None
    if not is_an_adapter:
        return model, None
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=["adapter_*"]))
    return base_named_by(folder), folder


def damage_in(save: Path, *, with_optimizer: bool = False) -> str:
    """Returns a sentence on why a save cannot be used, or nothing if it is whole."""
    try:
        is_configured = isinstance(orjson.loads((save / ADAPTER_CONFIG).read_bytes())["r"], int)
    except (OSError, KeyError, TypeError, ValueError):
        is_configured = False
    if not is_configured:
        return f"{save / ADAPTER_CONFIG} is gone or damaged."
    return damage_to_tensors(save, [ADAPTER_FILE, *[OPTIMIZER_FILE] * with_optimizer])


def damage_to_tensors(folder: Path, names: list[str]) -> str:
    """Each file must be as long as its header says, and have the checksum that it was written with, if known."""
    versions = versions_written(folder)
    for name in names:
        with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(folder / name, "numpy"):
            if name not in versions or sha256_of(folder / name) in versions[name]:
                continue
        return f"{folder / name} is gone or damaged."
    return ""


def delete_save(save: Path) -> None:
    """Deletes a save's files, except any that was edited or added."""
    versions = versions_written(save)
    with suppress(OSError):
        for file in (save / name for name in SAVE_FILES if (save / name).exists()):
            if file.name not in versions or sha256_of(file) in versions[file.name]:
                file.unlink()
        save.rmdir()
