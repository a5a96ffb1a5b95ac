"""The local trainer. A save is a standard peft adapter folder, with the optimizer's state beside it."""

import os
import shutil
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import peft
import safetensors
import safetensors.torch
import torch
import torch.utils.checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.ownership import note_as_ours
from tgrpo.core.records import Weights
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import LocalSettings, OptimizerSettings, PolicySettings
from tgrpo.core.threads import in_thread
from tgrpo.models.base import StepResult
from tgrpo.models.examples import Batch, Clip, Example
from tgrpo.models.health import not_finite
from tgrpo.models.local.adapters import adapter_tensors
from tgrpo.models.local.linear import fuse_adapters
from tgrpo.models.local.logprobs import Head
from tgrpo.models.local.model import load_base
from tgrpo.models.local.packing import Pack, pack, takes_tree_masks, tree_inputs
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.saves import OPTIMIZER_FILE, damage_in, delete_save
from tgrpo.runtime.calls import record

_SAVE_FORMAT = {"format_version": "1"}


class LocalTrainer:
    """Trains a LoRA with AdamW on this machine."""

    def __init__(self, policy: PolicySettings, settings: LocalSettings, folder: Path) -> None:
        """Saves go under `folder`, and their paths are relative to it, so that a run folder can be moved."""
        self._folder = folder
        base = load_base(policy.base_model, settings)
        self.max_tokens: int | None = getattr(base.config.get_text_config(), "max_position_embeddings", None)
        self._max_nodes = settings.micro_batch_tokens if takes_tree_masks(base) else 0
        self._head = Head(base)
        if settings.gradient_checkpointing:
            for layer in base.modules():
                if isinstance(layer, GradientCheckpointingLayer):
                    layer.forward = partial(torch.utils.checkpoint.checkpoint, layer.forward, use_reentrant=False)
        torch.manual_seed(policy.seed)
        self.model = peft.get_peft_model(base, _lora(base, policy)).eval()
        fuse_adapters(self.model)
        self._initial = {name: value.clone() for name, value in peft.get_peft_model_state_dict(self.model).items()}
        self.parameters = {name: value for name, value in self.model.named_parameters() if value.requires_grad}
        self._optimizer = torch.optim.AdamW(self.parameters.values())

    async def restore(self, weights: Weights) -> None:
        await on_model_thread(lambda: self._restore(weights))

    async def step(self, batch: Batch, optimizer: OptimizerSettings) -> StepResult:
        result = await on_model_thread(lambda: self._step(batch, optimizer))
        record("trainer", Usage(calls=1, input_tokens=sum(len(example.inputs) for example in batch.examples)))
        return result

    async def probe(self, example: Example) -> list[float]:
        def score() -> list[float]:
            (tree,) = pack([example.inputs], 0)
            with torch.no_grad():
                return list(self._logprobs(tree, Batch(examples=[example], divisor=1))[0].tolist())

        return await on_model_thread(score)

    async def save(self, name: str) -> Weights:
        path = f"weights/{name}"
        await on_model_thread(lambda: self._save(self._folder / path))
        return Weights(state_path=path, sampler_path=path)

    async def delete(self, weights: Weights) -> None:
        path = self._folder / str(weights.state_path)
        if path.parent == self._folder / "weights":
            await in_thread(lambda: delete_save(path))

    def _restore(self, weights: Weights) -> None:
        adapter, moments = self._initial, {}
        if weights.state_path:
            path = self._folder / weights.state_path
            if damage := damage_in(path, with_optimizer=weights.has_optimizer):
                raise ServiceError(Fault.LOST, damage)
            adapter = adapter_tensors(self.model, path)
            moments = safetensors.torch.load_file(path / OPTIMIZER_FILE) if weights.has_optimizer else {}
            if _shapes(adapter) != _shapes(self._initial):
                advice = "Use its --base-model, --lora-rank and policy.lora_layers."
                raise ServiceError(Fault.FATAL, f"The adapter at {path} does not fit this policy. {advice}")
        peft.set_peft_model_state_dict(self.model, adapter)
        self._optimizer = torch.optim.AdamW(self.parameters.values())
        for key, value in moments.items():
            name, _, moment = key.rpartition("/")
            parameter = self.parameters[name]
            device = "cpu" if moment == "step" else parameter.device
            self._optimizer.state[parameter][moment] = value.to(device, copy=True)

    def backward(self, batch: Batch) -> list[list[float]]:
        """Leaves the batch's gradient on the parameters."""
        self._optimizer.zero_grad()
        seen: dict[int, list[float]] = {}
        for tree in pack([example.inputs for example in batch.examples], self._max_nodes):
            logprobs = self._logprobs(tree, batch)
            losses = [_loss(batch.examples[member], values, batch.clip) for member, values in logprobs.items()]
            (torch.stack(losses).sum() / batch.divisor).backward()
            seen |= {member: values.tolist() for member, values in logprobs.items()}
        return [seen[member] for member in range(len(batch.examples))]

    def _logprobs(self, tree: Pack, batch: Batch) -> dict[int, torch.Tensor]:
        """Returns each member's logprobs at its trained positions. Logits are computed nowhere else."""
        device, first = self.model.device, batch.examples[0]
        trained = {}  # for each member, the node and the target of each of its trained positions
        for member, path in tree.paths.items():
            example = batch.examples[member]
            trained[member] = [(path[position], example.tokens[position + 1]) for position in example.positions]
        rows = {pair: row for row, pair in enumerate(dict.fromkeys(chain.from_iterable(trained.values())))}
        nodes, targets = zip(*rows, strict=True)
        tokens = torch.tensor([tree.tokens], device=device)
        states = self._head.states(tokens, nodes, **({} if tree.is_chain else tree_inputs(tree, self.model)))
        logprobs = self._head.logprobs(states, torch.tensor(targets, device=device), first.temperature, first.top_p)
        return {member: logprobs[[rows[pair] for pair in pairs]] for member, pairs in trained.items()}

    def _step(self, batch: Batch, settings: OptimizerSettings) -> StepResult:
        logprobs = self.backward(batch)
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


def _shapes(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in tensors.items()}


def _loss(example: Example, logprobs: torch.Tensor, clip: Clip | None) -> torch.Tensor:
    advantages = torch.tensor(example.advantages, device=logprobs.device)
    if clip is None:
        return -(advantages * logprobs).sum()
    ratio = (logprobs - torch.tensor(example.logprobs, device=logprobs.device)).clamp(max=20).exp()
    clipped = torch.where(advantages > 0, ratio.clamp(max=clip.high), ratio.clamp(clip.low, clip.dual))
    return -(advantages * clipped).sum()


def _lora(base: Any, policy: PolicySettings) -> Any:
    """Returns a LoRA for the linear layers of all blocks, or of the top ones.

    Alpha equals the rank, so the scale is 1.
    """
    blocks = [name for name, module in base.named_modules() if isinstance(module, GradientCheckpointingLayer)]
    lower = blocks[: -policy.lora_layers] if policy.lora_layers else []
    pattern = "(" + "|".join(name.replace(".", r"\.") for name in lower) + r")\..*" if lower else None
    return peft.LoraConfig(
        r=policy.lora_rank,
        lora_alpha=policy.lora_rank,
        target_modules="all-linear",
        exclude_modules=pattern,
        task_type="CAUSAL_LM",
    )
