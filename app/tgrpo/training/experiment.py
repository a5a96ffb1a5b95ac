"""Settling what a run's experiment is: the one that it began with, or a new one from its settings and checkpoint."""

from collections.abc import Callable

from tgrpo.agents.screening import overlong
from tgrpo.agents.tasks.base import task_for
from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.records import Commit
from tgrpo.core.settings.config import HIGHEST_LEARNING_RATE, RUINOUS_LEARNING_RATE, Config
from tgrpo.models.tokenizer import Tokenizer
from tgrpo.tools.toolbox import with_extra_tools
from tgrpo.training.checkpoints import Checkpoint, is_local, order_of
from tgrpo.training.inputs import Inputs, recipes_prompt
from tgrpo.training.run import Experiment, check_same


def check_learning_rates(config: Config, begun_with: Config | None) -> None:
    """Raises if a learning rate would ruin the model, unless the run has been training at that rate."""
    for name in ("optimizer", *["warm_start"] * bool(config.warm_start.path)):
        rate = getattr(config, name).learning_rate
        is_in_use = begun_with and rate == getattr(begun_with, name).learning_rate
        if rate > HIGHEST_LEARNING_RATE and (rate >= RUINOUS_LEARNING_RATE or not is_in_use):
            usual = getattr(Config(), name).learning_rate
            raise InputError(
                f"{name}.learning_rate = {rate:g} would ruin the model in one step: the most is "
                f"{HIGHEST_LEARNING_RATE}. Is a minus sign missing? For the usual rate, add "
                f"--set {name}.learning_rate={usual:g}"
            )
    if config.optimizer.learning_rate * config.optimizer.weight_decay >= 1 and not begun_with:
        raise InputError(
            f"optimizer.weight_decay = {config.optimizer.weight_decay:g} would erase the weights in each step. "
            f"For the usual decay, add --set optimizer.weight_decay={Config().optimizer.weight_decay}"
        )


def settle_experiment(
    inputs: Inputs, recorded: Experiment | None, checkpoint: Checkpoint | None, tokenizer: Callable[[], Tokenizer]
) -> Experiment:
    """Returns the experiment to continue or to begin.

    A run keeps the prompt that it began with, even if the authors' has been downloaded since.
    """
    config, prompt, source = inputs.config, inputs.system_prompt, inputs.prompt_source
    if recorded:
        changed = config.rollout.system_prompt and prompt != recorded.system_prompt
        check_same(
            config.run.name, recorded, config, inputs.contents | ({"rollout.system_prompt": ""} if changed else {})
        )
        return recorded.model_copy(update={"config": config, "contents": inputs.contents})
    if checkpoint:
        check_fit(checkpoint, config)
        if (done := checkpoint.start.step) >= config.run.max_steps:
            raise InputError(
                f"{checkpoint.path} has {done} steps done, and --max-steps counts them. Give more than {done}."
            )
        if checkpoint.system_prompt and not config.rollout.system_prompt:
            prompt, source = checkpoint.system_prompt, str(checkpoint.path)
        elif source == "built-in" and checkpoint.is_the_recipes:
            prompt, source = _prompt_beside(checkpoint, config) or (prompt, source)
    limit = min(config.data.max_prompt_tokens, config.rollout.max_total_tokens - 1)
    skipped = overlong(inputs.questions, tokenizer(), task_for(config), prompt, limit)
    if (usable := len(inputs.questions) - len(skipped)) < config.data.questions_per_batch:
        raise InputError(
            f"{config.data.path} has {usable} usable questions ({len(skipped)} more are over {limit} prompt tokens), "
            f"but a step takes {config.data.questions_per_batch}. Lower --questions-per-batch."
        )
    return Experiment(
        config=config,
        system_prompt=prompt,
        prompt_source=source,
        contents=inputs.contents,
        overlong=skipped,
        resumed=_start_from(checkpoint, inputs, usable) if checkpoint else None,
    )


def _start_from(checkpoint: Checkpoint, inputs: Inputs, usable: int) -> Commit:
    """Returns a checkpoint's state, with its cursor at the place where this run goes on drawing questions."""
    config, cursor, before = inputs.config, checkpoint.start.cursor, checkpoint.settings
    if config.data.shuffle:  # another order begins with a whole pass
        cursor *= before["data.shuffle"] and checkpoint.order == order_of(config, inputs.contents)
    elif before["data.drop_last"] and not config.data.drop_last:
        size = int(checkpoint.flags.get("data.questions_per_batch", config.data.questions_per_batch))
        cursor %= usable - usable % size or usable
    return checkpoint.start.model_copy(update={"cursor": cursor, "trained_on": checkpoint.trained_on() or ()})


def _prompt_beside(checkpoint: Checkpoint, config: Config) -> tuple[str, str] | None:
    """Returns the prompt of the recipe's folder that a checkpoint lies in. The checkpoint itself does not hold it."""
    if found := recipes_prompt(checkpoint.path.resolve().parents[:3]):
        return with_extra_tools(found[0], config.tools), found[1]
    log.warning(
        f"{checkpoint.path} was trained with the recipe's prompt.txt, which was not found, so our own system prompt is "
        "used. To keep theirs, start a new run with --set rollout.system_prompt=PATH."
    )
    return None


def check_fit(checkpoint: Checkpoint, config: Config) -> None:
    saved, policy = checkpoint.start.weights.state_path, config.policy
    if saved and ("local" if is_local(saved) else saved.partition(":")[0]) != policy.backend:
        raise InputError(f"{checkpoint.path}: policy.backend = {policy.backend} cannot open {saved}.")
    for key, value in (("policy.base_model", policy.base_model), ("policy.lora_rank", policy.lora_rank)):
        if checkpoint.flags.get(key, value) != value:
            raise InputError(f"{checkpoint.path} has {key} = {checkpoint.flags[key]}, not {value}. Drop the flag.")
