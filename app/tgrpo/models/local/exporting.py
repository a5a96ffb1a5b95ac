"""Adding an adapter into its base model's weights."""

from pathlib import Path

import peft
import safetensors
import torch
import transformers

from tgrpo.core.errors import InputError
from tgrpo.models.local.adapters import adapter_tensors


def write_merged(base_model: str, adapter: Path, target: Path) -> None:
    """Saves the whole model, as the class that it is published as, in float32: bfloat16 would round the update away."""
    config = transformers.AutoConfig.from_pretrained(base_model)
    published = getattr(transformers, next(iter(config.architectures or []), ""), transformers.AutoModelForCausalLM)
    model = published.from_pretrained(base_model, dtype=torch.float32)
    tensors = adapter_tensors(model, adapter)
    if any(".lm_head." in key for key in tensors) and model.config.tie_word_embeddings:  # the input's must not change
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    wrapped = peft.get_peft_model(model, peft.LoraConfig.from_pretrained(adapter))
    if unknown := peft.set_peft_model_state_dict(wrapped, tensors).unexpected_keys:
        raise InputError(f"--merge: the adapter does not fit {base_model}, which has no {unknown[0]}.")
    try:
        wrapped.merge_and_unload().save_pretrained(target)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
