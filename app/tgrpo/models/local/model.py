"""Loading the base model."""

import copy
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.settings.config import LocalSettings
from tgrpo.core.text import excerpt
from tgrpo.models.local.attention import ATTENTION
from tgrpo.models.local.devices import choose_device, choose_dtype, is_out_of_memory, reuse_freed_memory
from tgrpo.models.local.linear import use_onednn

_TRUSTED = "TGRPO_TRUST_REMOTE_CODE"
_loaded: weakref.WeakValueDictionary[tuple[str, str, str], Any] = weakref.WeakValueDictionary()


def load_base(name: str, settings: LocalSettings) -> Any:
    """Returns a frozen model that the caller may add an adapter to. Its weights are shared within the process."""
    key = (name, settings.device, settings.dtype)
    original = _loaded[key] = _loaded.get(key) or _load(name, settings)
    twin = copy.deepcopy(original, {id(tensor): tensor for tensor in original.parameters()})
    twin.keeps_alive = [original]
    return twin


def skeleton(name: str, settings: LocalSettings) -> Any:
    """Returns a model's layers and shapes, without reading its weights."""
    with _loading(name):
        config = read_config(name)
        dtype = choose_dtype(settings.dtype, choose_device(settings.device), config.model_type)
        with torch.device("meta"):
            return auto_class(config).from_config(config, dtype=dtype, trust_remote_code=is_trusted(name))


def is_trusted(name: str) -> bool:
    """Only a process's own variable lets a model's code run, so that no checkpoint or coordinator can."""
    listed = [entry.strip() for entry in os.environ.get(_TRUSTED, "").split(",")]
    return any(Path(entry).resolve() == Path(name).resolve() for entry in listed if entry)


def read_config(name: str) -> Any:
    return transformers.AutoConfig.from_pretrained(name, trust_remote_code=is_trusted(name))


def auto_class(config: Any) -> Any:
    """Some models with a vision tower have no class for text alone."""
    kind = type(config)
    is_causal = kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or not hasattr(config, "vision_config")
    return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (AssertionError, ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        if "trust_remote_code" in str(error):
            problem = f"It needs its own code to run. If you have read and trust that code, set {_TRUSTED}={name}"
        elif is_out_of_memory(error):
            problem = "Its weights do not fit in memory. Check local.device and local.dtype, or choose a smaller model."
        else:
            problem = f"{excerpt(str(error))} Check --base-model."
        raise ServiceError(Fault.FATAL, f"{name} cannot be loaded. {problem}") from error


def _load(name: str, settings: LocalSettings) -> Any:
    """Loads a model with dropout off, so that the sampler and the trainer see the same probabilities."""
    device = choose_device(settings.device)
    with _loading(name):
        config = read_config(name)
        dtype = choose_dtype(settings.dtype, device, config.model_type)
        options = {"dtype": dtype, "device_map": device, "trust_remote_code": is_trusted(name)}
        model, found = auto_class(config).from_pretrained(name, output_loading_info=True, **options)
        if missing := sorted(found["missing_keys"]):  # transformers makes them up, differently in each process
            raise ValueError(f"Its files lack {len(missing)} weights of a language model, such as {missing[0]}.")
        model.eval().requires_grad_(False)
        if model.config._attn_implementation == "sdpa" and model._can_set_attn_implementation():
            model.set_attn_implementation(ATTENTION)
    if device.type == "cpu":
        reuse_freed_memory()
        if dtype == torch.float32:
            use_onednn(model)
    return model
