"""Merging an adapter into its base model, and checking that an export computes what the run's own save does."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import safetensors
import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from tgrpo.core.errors import InputError, ServiceError, Stopped
from tgrpo.core.settings.config import LocalSettings
from tgrpo.core.text import excerpt
from tgrpo.models.local.adapters import read_adapter, with_adapter
from tgrpo.models.local.devices import memory_for_us
from tgrpo.models.local.model import auto_class, is_trusted, load_base, read_config, skeleton
from tgrpo.models.portable import TEXT_ONLY_FOLDER
from tgrpo.models.saves import ADAPTER_FILE

_TOKENS = torch.arange(10, 42)[None]
_TOLERANCE = {"float32": 1e-3, "bfloat16": 0.25}  # in nats


def _loader(base_model: str, *, as_published: bool) -> Any:
    config = read_config(base_model)
    has_vision = as_published and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return transformers.AutoModelForImageTextToText if has_vision else auto_class(config)


def _plain(source: str | Path, base_model: str, dtype: str, *, as_published: bool) -> Any:
    loader = _loader(base_model, as_published=as_published)
    return loader.from_pretrained(source, dtype=dtype, trust_remote_code=is_trusted(base_model))


def write_merged(base_model: str, adapter: Path, target: Path) -> None:
    """Saves the whole model, as the class that it is published as, in float32: bfloat16 would round the update away."""
    model = _plain(base_model, base_model, "float32", as_published=True)
    try:
        lora = read_adapter(model, adapter)
        ends = [key for key in lora.tensors if "lm_head." in key or "embed_tokens." in key]
        if any("trainable_tokens" not in key for key in ends):  # a change to one must not reach the other
            head = model.get_output_embeddings()
            head.weight = torch.nn.Parameter(head.weight.detach().clone())
            model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
        with_adapter(model, lora).merge_and_unload().save_pretrained(target)
    except ServiceError as error:
        raise InputError(f"--merge: {error}") from None
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None


def is_at_hand(base_model: str) -> bool:
    files = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
    if Path(base_model).is_dir():
        return any(Path(base_model, name).is_file() for name in files)
    return not Path(base_model).is_absolute() and any(
        isinstance(try_to_load_from_cache(base_model, name), str) for name in files
    )


def prove(base_model: str, save: Path, export: Path) -> str:
    """Loads an export in each way that its card gives. Returns a line on how that went, or raises if it differs."""
    size = skeleton(base_model, LocalSettings(device="cpu")).num_parameters()
    room = memory_for_us(torch.device("cpu"))
    dtype = "float32" if 6 * size < room else "bfloat16"
    if 3 * size > room:
        return "It was not tried, since its base model does not fit in this machine's memory."

    def ours() -> Any:
        model = load_base(base_model, LocalSettings.model_validate({"device": "cpu", "dtype": dtype}))
        return with_adapter(model, read_adapter(model, save))

    def theirs(folder: Path, *, as_published: bool) -> Any:
        if (folder / ADAPTER_FILE).is_file():
            return peft.PeftModel.from_pretrained(
                _plain(base_model, base_model, dtype, as_published=as_published), folder
            )
        return _plain(folder, base_model, dtype, as_published=as_published)

    expected, gaps = _logprobs(ours), []
    ways = [(export, True), *[(export / TEXT_ONLY_FOLDER, False)] * (export / TEXT_ONLY_FOLDER).is_dir()]
    for folder, as_published in ways:
        gaps.append(float((_logprobs(lambda: theirs(folder, as_published=as_published)) - expected).abs().max()))  # noqa: B023
        if not gaps[-1] <= _TOLERANCE[dtype]:
            raise Stopped(
                f"Nothing was exported: in plain transformers, its logprobs are {gaps[-1]:.2g} from the run's."
            )
    return f"Loaded in plain transformers in {dtype}, its logprobs are within {max(gaps):.0e} of the run's own save."


def _logprobs(load: Callable[[], Any]) -> torch.Tensor:
    gc.collect()  # one model at a time
    try:
        with torch.no_grad():
            logprobs: torch.Tensor = load()(input_ids=_TOKENS, use_cache=False).logits[0, :-1].float().log_softmax(-1)
    except (KeyError, RuntimeError, ServiceError, TypeError, ValueError) as error:
        raise Stopped(f"Nothing was exported, since it cannot be loaded. {excerpt(str(error), 400)}") from error
    return logprobs.gather(1, _TOKENS[0, 1:, None])
