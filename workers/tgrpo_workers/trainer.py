"""Trainer jobs. Each starts from a named state and ends in a new save, so running one twice does no harm."""

import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import anyio

from tgrpo.agents.agent import begin
from tgrpo.agents.logged import replay
from tgrpo.agents.tasks.base import task_for
from tgrpo.core import registry
from tgrpo.core.errors import Abandoned, Fault, ServiceError
from tgrpo.core.log import log
from tgrpo.core.records import Message, Weights
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import OptimizerSettings
from tgrpo.models.base import Outlook, outlook_of
from tgrpo.models.examples import Batch, Example, examples_of, supervised_batches, within
from tgrpo.models.health import AFTER_THE_STEP, check_gap, not_finite
from tgrpo.models.metrics import update_metrics
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.saves import new_save_name
from tgrpo.runtime.calls import metered, timed_out
from tgrpo.training.jobs import Discarded, Update, UpdateRequest, WarmStartProgress, WarmStartRequest, Window
from tgrpo_workers.resources import HeldTrainer, Resources, RunJob

_LEAST_SECONDS, _SLOWEST_TOKENS_A_SECOND = 3600, 100  # a hosted update that takes longer is taken to have hung


def learning_rate_at(step: int, settings: OptimizerSettings) -> float:
    """Returns the rate after a linear warm-up and a cosine that ends at `decay_steps`. Steps count from 1."""
    if step <= settings.warmup_steps:
        return settings.learning_rate * step / settings.warmup_steps
    if settings.decay_steps is None:
        return settings.learning_rate
    progress = min((step - 1 - settings.warmup_steps) / (settings.decay_steps - settings.warmup_steps), 1)
    return settings.learning_rate * (1 + math.cos(math.pi * progress)) / 2


async def update(resources: Resources, request: UpdateRequest, job: RunJob) -> Update:
    rate = request.learning_rate or learning_rate_at(request.step, job.spec.config.optimizer)
    optimizer = job.spec.config.optimizer.model_copy(update={"learning_rate": rate})
    async with _trainer_at(request.parent, request.batches, resources, job) as held:
        batches = [batch for whole in request.batches if (batch := within(whole, held.trainer.max_tokens)).examples]
        results = [await held.trainer.step(batch, optimizer) for batch in batches]
        metrics = update_metrics(batches, results) if batches else {}
        check_gap(metrics.get("train/logprob_gap", 0), request.lag, job.spec.config)
        held.holds = saved = await _save(held, request.step, request.batches[0].examples[0], job)
    left_out = sum(len(batch.examples) for batch in request.batches) - sum(len(batch.examples) for batch in batches)
    metrics |= {"train/cut_examples": left_out, "train/learning_rate": rate}
    return Update(weights=saved, parent=request.parent.state_path, metrics=metrics)


async def warm_start(resources: Resources, request: WarmStartRequest, job: RunJob) -> Update:
    config, settings, task = job.spec.config, job.spec.config.warm_start, task_for(job.spec.config)
    tokenizer = await resources.tokenizer(config)
    renderer, examples = task.renderer(tokenizer), []
    for shown in request.demonstrations:
        if shown.messages:
            has_prompt = shown.messages[0].role == "system" or not job.spec.system_prompt
            messages = [*[Message(role="system", content=job.spec.system_prompt)] * (not has_prompt), *shown.messages]
            untrained = [number + (not has_prompt) for number in shown.untrained]
            examples += examples_of(replay(await resources.native_renderer(config), messages, shown.tools, untrained))
        else:
            start = begin(renderer, task, job.spec.system_prompt, shown.question, Weights())
            examples += examples_of(renderer.replay(start, shown.transcript, tokenizer.end_token))
    batches = supervised_batches(examples, settings.epochs, settings.batch_size, config.policy.seed)
    async with _trainer_at(Weights(), batches, resources, job) as held:
        limit = min(config.rollout.max_total_tokens, held.trainer.max_tokens or config.rollout.max_total_tokens)
        for shown, example in zip(request.demonstrations, examples, strict=True):
            if (size := len(example.tokens)) > limit:
                whose = "rollout.max_total_tokens" if limit == config.rollout.max_total_tokens else "the model's window"
                problem = f"with its prompt, the transcript has {size:,} tokens, and {whose} is {limit:,}"
                raise ServiceError(Fault.MISCONFIGURED, f"{shown.where}: {problem}. Shorten or remove it.")
        losses, told_at = list[float](), 0.0
        furthest = len(WarmStartProgress.model_validate(job.progress).losses) if job.progress else 0
        for number, batch in enumerate(batches):
            rate = settings.learning_rate * (1 - number / len(batches))
            if not job.is_wanted():
                raise Abandoned
            seen = await held.trainer.step(batch, config.optimizer.model_copy(update={"learning_rate": rate}))
            losses.append(round(-sum(map(sum, seen.logprobs)) / batch.divisor, 4))
            # Progress renews a job's patience, so an attempt that is behind an earlier one reports none.
            if len(losses) > furthest and time.monotonic() - told_at > 1:
                await job.keep(WarmStartProgress(batches=len(batches), losses=losses))
                told_at = time.monotonic()
        saved = await _save(held, 0, examples[0], job)
    # RL starts with a fresh optimizer: the moments of a supervised loss say nothing about its gradients.
    return Update(weights=saved.model_copy(update={"has_optimizer": False}), parent=None, losses=losses)


async def window(resources: Resources, weights: Weights, job: RunJob) -> Window:
    """Opens the state that the next update starts from, so that no second one is opened for it."""
    held = await resources.trainer(job)
    async with held.lock:
        if held.holds is None:
            await held.trainer.restore(weights)
            held.holds = weights
    return Window(tokens=held.trainer.max_tokens)


async def outlook(resources: Resources, _: Weights, job: RunJob) -> Outlook:
    """Also makes the trainer, which fails for a model that cannot be trained."""
    seen = await on_model_thread(lambda: outlook_of(job.spec.config))
    if not seen.problem:
        await resources.trainer(job)
    return seen


async def discard(resources: Resources, weights: Weights, job: RunJob) -> Discarded:
    try:
        await (await resources.trainer(job)).trainer.delete(weights)
    except ServiceError as error:
        log.debug("a superseded save stays", path=weights.state_path, cause=str(error))
        return Discarded(deleted=False)
    return Discarded(deleted=True)


@asynccontextmanager
async def _trainer_at(
    state: Weights, batches: Sequence[Batch], resources: Resources, job: RunJob
) -> AsyncIterator[HeldTrainer]:
    """Yields the run's trainer in a state, once the budget has room for all the batches: part of them is no use."""
    held = await resources.trainer(job)
    tokens = sum(len(example.tokens) - 1 for batch in batches for example in batch.examples)
    seconds = round(max(_LEAST_SECONDS, job.spec.timing.timeout_seconds or 0) + tokens / _SLOWEST_TOKENS_A_SECOND)
    is_local = registry.spec("policies", job.spec.config.policy.backend).is_local
    async with held.lock, metered("trainer", Usage(calls=len(batches), input_tokens=tokens), endpoint="trainer"):
        holds, held.holds = held.holds, None  # until the next save, so that any error leads to a restore
        with anyio.move_on_after(None if is_local else seconds) as waiting:
            if holds is None or holds.state_path != state.state_path:
                await held.trainer.restore(state)
            yield held
        if waiting.cancelled_caught:
            raise timed_out("The trainer", seconds)


async def _save(held: HeldTrainer, step: int, example: Example, job: RunJob) -> Weights:
    """Saves the trainer's state, unless it is broken. An optimizer can break weights even with a finite gradient."""
    tokens = example.tokens[:8]  # enough to see whether weights are broken, at almost no cost
    opening = Example(tokens=tokens, spans=[(1, len(tokens))], advantage=0)
    if not all(map(math.isfinite, await held.trainer.probe(opening))):
        raise not_finite(f"{AFTER_THE_STEP}, the model's logprobs are")
    saved = await held.trainer.save(new_save_name(job.run, step))
    return saved.model_copy(update={"step": step})
