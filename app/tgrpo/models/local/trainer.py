"""The local trainer. A save is a standard peft adapter folder, with the optimizer's state beside it."""

import os
import re
import shutil
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import torch.utils.checkpoint

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.log import log
from tgrpo.core.ownership import note_as_ours
from tgrpo.core.records import Weights
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import LocalSettings, OptimizerSettings, PolicySettings
from tgrpo.core.text import excerpt
from tgrpo.core.threads import in_thread
from tgrpo.models.base import StepResult
from tgrpo.models.examples import Batch, Clip, Example
from tgrpo.models.health import not_finite
from tgrpo.models.local.adapters import Adapter, new_adapter, read_adapter, with_adapter
from tgrpo.models.local.architectures import blocks_of, longest_sequence
from tgrpo.models.local.devices import give_back_memory, is_out_of_memory
from tgrpo.models.local.model import load_base
from tgrpo.models.local.sampler import release_caches
from tgrpo.models.local.scoring import Scorer
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.saves import OPTIMIZER_FILE, base_and_adapter, damage_in, delete_save
from tgrpo.runtime.calls import record

_SAVE_FORMAT = {"format_version": "1"}


class LocalTrainer:
    """Trains a LoRA with AdamW on this machine."""

    def __init__(self, policy: PolicySettings, settings: LocalSettings, folder: Path) -> None:
        """Saves go under `folder`, and their paths are relative to it, so that a run folder can be moved."""
        self._folder, self._policy, self._settings = folder, policy, settings
        self._name, self._start = base_and_adapter(policy.base_model)
        self._base = load_base(self._name, settings)
        self.max_tokens = longest_sequence(self._base)
        self._micro_batch_tokens, self._checkpointing = settings.micro_batch_tokens, settings.gradient_checkpointing
        self._restore(Weights())
        self._try_a_gradient()

    async def restore(self, weights: Weights) -> None:
        await on_model_thread(lambda: self._restore(weights))

    async def step(self, batch: Batch, optimizer: OptimizerSettings) -> StepResult:
        result = await on_model_thread(lambda: self._step(batch, optimizer))
        record("trainer", Usage(calls=1, input_tokens=sum(len(example.inputs) for example in batch.examples)))
        return result

    async def probe(self, example: Example) -> list[float]:
        return await on_model_thread(lambda: self._scorer.values(example))

    async def save(self, name: str) -> Weights:
        path = f"weights/{name}"
        await on_model_thread(lambda: self._save(self._folder / path))
        return Weights(state_path=path, sampler_path=path)

    async def delete(self, weights: Weights) -> None:
        path = self._folder / str(weights.state_path)
        if path.parent == self._folder / "weights":
            await in_thread(lambda: delete_save(path))

    def _restore(self, weights: Weights) -> None:
        """A save says itself which layers it trains."""
        adapter = read_adapter(self._base, self._start) if self._start else new_adapter(self._base, self._policy)
        moments = {}
        if weights.state_path:
            path = self._folder / weights.state_path
            if damage := damage_in(path, with_optimizer=weights.has_optimizer):
                raise ServiceError(Fault.LOST, damage)
            expected, adapter = adapter, read_adapter(self._base, path)
            moments = safetensors.torch.load_file(path / OPTIMIZER_FILE) if weights.has_optimizer else {}
            if self._extent(adapter) != self._extent(expected):
                advice = "Use its --base-model, --lora-rank and policy.lora_layers."
                raise ServiceError(Fault.FATAL, f"The adapter at {path} does not fit this policy. {advice}")
        base = load_base(self._name, self._settings)
        for block in blocks_of(base).values():
            block.forward = partial(_run_block, weakref.proxy(self), block.forward)
        torch.manual_seed(self._policy.seed)
        self.model, self._scorer = with_adapter(base, adapter), Scorer(base)
        self.model.active_peft_config.base_model_name_or_path = self._name
        self.parameters = {name: value for name, value in self.model.named_parameters() if value.requires_grad}
        self._optimizer = torch.optim.AdamW(self.parameters.values())
        for key, value in moments.items():
            name, _, moment = key.rpartition("/")
            parameter = self.parameters[name]
            device = "cpu" if moment == "step" else parameter.device
            self._optimizer.state[parameter][moment] = value.to(device, copy=True)

    def _extent(self, adapter: Adapter) -> tuple[int, list[str]]:
        """Returns an adapter's rank, and the blocks whose linear layers it trains."""
        layers = [
            name
            for name in adapter.tensors or adapter.config.target_modules
            if not re.search(r"\.(experts|gate)\.", name)
        ]
        return adapter.config.r, [
            block for block in blocks_of(self._base) if any(f"{block}." in name for name in layers)
        ]

    def _try_a_gradient(self) -> None:
        """Refuses a model that cannot be trained, before any rollout is paid for."""
        try:
            self.backward(Batch(examples=[Example(tokens=(5, 6, 7, 8), spans=[(1, 4)])], divisor=1))
            norm = torch.nn.utils.get_total_norm([w.grad for w in self.parameters.values() if w.grad is not None])
            problem = "" if norm.isfinite() and norm > 0 else f"its gradient is {float(norm)}. Check local.dtype"
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            problem = f"{excerpt(str(error))} Check --base-model"
        if problem:
            raise ServiceError(Fault.FATAL, f"{self._policy.base_model} cannot be trained here: {problem}.")

    def backward(self, batch: Batch) -> list[list[float]]:
        """Leaves the batch's gradient on the parameters. It is divided last, so that float16 does not round it away."""
        self._optimizer.zero_grad()
        seen = [list[float]() for _ in batch.examples]
        for scored in self._scorer.micro_batches(batch.examples, self._micro_batch_tokens):
            losses = [_loss(batch.examples[part.member], part.trained, values, batch.clip) for part, values in scored]
            torch.stack(losses).sum().backward()
            for part, values in scored:
                seen[part.member] += values.tolist()
        for weight in self.parameters.values():
            if weight.grad is not None:
                weight.grad /= batch.divisor
        return seen

    def _backward_within_memory(self, batch: Batch) -> list[list[float]]:
        longest = max(len(example.inputs) for example in batch.examples)
        while True:
            try:
                return self.backward(batch)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            give_back_memory(self._base.device)
            if self._micro_batch_tokens > longest:
                self._micro_batch_tokens //= 2
                change = f"local.micro_batch_tokens={self._micro_batch_tokens}"
            elif not self._checkpointing:
                self._checkpointing, change = True, "local.gradient_checkpointing=true"
            else:
                problem = f"The trainer ran out of memory on one rollout of {longest:,} tokens."
                advice = "Free the device, or lower rollout.max_total_tokens or policy.lora_layers in a new run."
                raise ServiceError(Fault.FATAL, f"{problem} {advice}")
            log.warning(f"The trainer ran out of memory, so it goes on with {change}.")

    def _step(self, batch: Batch, settings: OptimizerSettings) -> StepResult:
        release_caches()
        logprobs = self._backward_within_memory(batch)
        norm = torch.nn.utils.clip_grad_norm_(list(self.parameters.values()), settings.grad_clip or float("inf"))
        if not norm.isfinite():
            raise not_finite("The gradient is")
        self._optimizer.param_groups[0].update(
            lr=settings.learning_rate,
            betas=(settings.beta1, settings.beta2),
            eps=settings.eps,
            weight_decay=settings.weight_decay,
        )
        self._optimizer.step()
        self._optimizer.zero_grad()
        give_back_memory(self._base.device)
        return StepResult(logprobs, float(norm))

    def _save(self, path: Path) -> None:
        moments = {
            f"{name}/{moment}": value.cpu()
            for name, parameter in self.parameters.items()
            for moment, value in self._optimizer.state.get(parameter, {}).items()
        }
        try:
            path.parent.mkdir(exist_ok=True)  # but never the run's folder, which may have been moved
            self.model.save_pretrained(path, save_embedding_layers=False)
            safetensors.torch.save_file(moments, path / OPTIMIZER_FILE, metadata=_SAVE_FORMAT)
            note_as_ours(path, list(path.iterdir()))
            for file in path.iterdir():  # on disk before the journal says so
                with file.open("rb") as opened:
                    os.fsync(opened.fileno())
        except (OSError, safetensors.SafetensorError) as error:
            shutil.rmtree(path, ignore_errors=True)
            raise ServiceError(Fault.FATAL, f"{path} cannot be written ({error}). Free some disk space.") from error


def _run_block(trainer: LocalTrainer, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    if trainer._checkpointing and torch.is_grad_enabled():
        return torch.utils.checkpoint.checkpoint(partial(forward, **options), *inputs, use_reentrant=False)
    return forward(*inputs, **options)


def _loss(example: Example, trained: slice, logprobs: torch.Tensor, clip: Clip | None) -> torch.Tensor:
    advantages = torch.tensor(example.advantages[trained], device=logprobs.device)
    if clip is None:
        return -(advantages * logprobs).sum()
    ratio = (logprobs - torch.tensor(example.logprobs[trained], device=logprobs.device)).clamp(max=20).exp()
    clipped = torch.where(advantages > 0, ratio.clamp(max=clip.high), ratio.clamp(clip.low, clip.dual))
    return -(advantages * clipped).sum()
