"""The local backend's line in the table of policies."""

from importlib.util import find_spec

import torch

from tgrpo.core.settings.config import Config
from tgrpo.models.base import Outlook, PolicyBackend
from tgrpo.models.local.adapters import Adapter, new_adapter, read_adapter, what_is_trained, with_adapter
from tgrpo.models.local.devices import choose_device, memory_for_us
from tgrpo.models.local.memory import plan_memory
from tgrpo.models.local.model import skeleton
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.local.trainer import LocalTrainer
from tgrpo.models.saves import base_and_adapter


def outlook(config: Config) -> Outlook:
    """Works from the model's config alone. A CPU can swap, so what may not fit there stops nothing."""
    (name, folder), device = base_and_adapter(config.policy.base_model), choose_device(config.local.device)
    model, limits = skeleton(name, config.local), config.rollout
    adapter = Adapter(read_adapter(model, folder).config, {}, folder) if folder else new_adapter(model, config.policy)
    with torch.device("meta"):
        trained = what_is_trained(with_adapter(model, adapter))
    longest = limits.max_total_tokens  # a user's agent may send any prompt, and its tools' results are not counted
    longest = longest if config.is_native else min(longest, config.data.max_prompt_tokens + limits.max_response_tokens)
    plan = plan_memory(model, config.local, longest, device.type, memory_for_us(device))
    notes = [f"{name} runs on {device}, in {str(model.dtype).removeprefix('torch.')}. {trained}", str(plan)]
    if folder:
        notes.append(f"Training goes on with the adapter {config.policy.base_model}, at its own rank and layers.")
    if device.type == "cuda" and any(hasattr(part, "value_dim") for part in model.modules()) and not find_spec("fla"):
        notes.append("Its linear attention is several times slower without the kernels in tgrpo's `cuda` extra.")
    if device.type == "cpu" and plan.problem:
        return Outlook(notes=[*notes, plan.problem])
    return Outlook(notes=notes, problem=plan.problem)


BACKEND = PolicyBackend(
    sampler=lambda config, tokenizer, _: LocalSampler(config.policy.base_model, config.local, tokenizer),
    trainer=lambda config, _, folder: LocalTrainer(config.policy, config.local, folder),
    outlook=outlook,
)
