"""Loading the base model."""

import copy
import weakref
from typing import Any

import torch
import transformers

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.settings.config import LocalSettings
from tgrpo.core.text import excerpt
from tgrpo.models.local.attention import ATTENTION
from tgrpo.models.local.linear import use_onednn

_loaded: weakref.WeakValueDictionary[tuple[str, str, str], Any] = weakref.WeakValueDictionary()


def choose_device(settings: LocalSettings) -> torch.device:
    if settings.device != "auto":
        return torch.device(settings.device)
    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


def load_base(name: str, settings: LocalSettings) -> Any:
    """Returns a frozen model that the caller may add an adapter to. Its weights are shared within the process."""
    key = (name, settings.device, settings.dtype)
    original = _loaded[key] = _loaded.get(key) or _load(name, settings)
    twin = copy.deepcopy(original, {id(tensor): tensor for tensor in original.parameters()})
    twin.keeps_alive = [original]
    return twin


def _load(name: str, settings: LocalSettings) -> Any:
    """Loads a model with dropout off, so that the sampler and the trainer see the same probabilities."""
    device = choose_device(settings)
    try:
        half = settings.dtype == "auto" and device.type == "cuda" and torch.cuda.is_bf16_supported()
        dtype = torch.bfloat16 if half or settings.dtype == "bfloat16" else torch.float32
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        model.to(device).eval().requires_grad_(False)
        if model.config._attn_implementation == "sdpa" and model._can_set_attn_implementation():
            model.set_attn_implementation(ATTENTION)
    except (AssertionError, OSError, RuntimeError, ValueError) as error:
        advice = "Check --base-model and local.device."
        raise ServiceError(Fault.FATAL, f"{name} cannot be loaded: {excerpt(str(error))} {advice}") from error
    if device.type == "cpu" and dtype == torch.float32:
        use_onednn(model)
    return model


def layer_types(model: Any) -> set[str]:
    """Returns what the model's layers remember of earlier tokens, such as {"full_attention", "linear_attention"}."""
    config = model.config.get_text_config()
    if kinds := getattr(config, "layer_types", None):
        return set(kinds)
    if getattr(model, "_is_stateful", False):
        return {"recurrent"}
    return {"sliding_attention" if getattr(config, "sliding_window", None) else "full_attention"}
