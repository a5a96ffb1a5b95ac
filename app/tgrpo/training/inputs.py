"""Everything that a training run reads, checked before anything is paid for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter

from tgrpo.agents.agent import Codec
from tgrpo.agents.screening import overlong
from tgrpo.agents.tasks.base import task_for, thinking_is_on
from tgrpo.agents.tasks.research import SHORT_ANSWER_PROMPT
from tgrpo.core.errors import InputError
from tgrpo.core.files import MEGABYTE, read_text, sha256_of
from tgrpo.core.log import log
from tgrpo.core.records import Commit, Question, Weights
from tgrpo.core.settings.config import HIGHEST_LEARNING_RATE, RUINOUS_LEARNING_RATE, Config, flatten
from tgrpo.core.text import digest, suggestion
from tgrpo.data.held_out import fingerprint, fingerprints, held_out
from tgrpo.data.order import drawn
from tgrpo.data.questions import content_of, read_questions, require_passages, require_references, require_rubrics
from tgrpo.rewards.base import method_named
from tgrpo.runtime.journal import Journal
from tgrpo.session.migrations.questions import as_an_earlier_release_read
from tgrpo.session.starting_weights import check_weights
from tgrpo.tools.retrieval.index_folder import index_content
from tgrpo.tools.toolbox import with_extra_tools
from tgrpo.training.checkpoints import Checkpoint, is_local, order_of, trained_on_in
from tgrpo.training.demonstrations import Demonstration, read_demonstrations
from tgrpo.training.prepare import AUTHORS_PROMPT
from tgrpo.training.run import Experiment, check_same, read_experiment

Row = TypeVar("Row", Question, Demonstration)
_ROWS: dict[str, TypeAdapter[Any]] = {
    "data.path": TypeAdapter(list[Question]),
    "warm_start.path": TypeAdapter(list[Demonstration]),
}


@dataclass(frozen=True)
class Inputs:
    """A run's questions, transcripts and prompt, with a digest of each file's content."""

    config: Config
    questions: list[Question]
    demonstrations: list[Demonstration]
    for_validation: list[Question]
    system_prompt: str
    prompt_source: str
    contents: dict[str, str]


def system_prompt_for(config: Config) -> tuple[str, str]:
    """Returns the system prompt, with any further tools described at its end, and where it came from."""
    prompt, source = _written_prompt(config)
    return with_extra_tools(prompt, config.tools), source


def _written_prompt(config: Config) -> tuple[str, str]:
    """Returns the named file, else the authors' prompt from the recipe's folder or from a download, else our own."""
    if config.rollout.system_prompt:
        return read_text(Path(config.rollout.system_prompt), MEGABYTE).strip(), config.rollout.system_prompt
    task = task_for(config)
    if config.task.kind == "research" and config.reward.is_by_reference_alone:
        return SHORT_ANSWER_PROMPT, "built-in, for short answers"
    if config.task.kind == "research" and (theirs := _recipes_prompt([Path(), Path(config.data.path).parent.parent])):
        return theirs
    for folder in (Path(config.data.path).parent, Path("datasets")) if config.task.kind == "research" else ():
        if (folder / AUTHORS_PROMPT).is_file():
            return read_text(folder / AUTHORS_PROMPT, MEGABYTE).strip(), f"the authors' ({folder / AUTHORS_PROMPT})"
    return task.system_prompt, "built-in" if task.system_prompt else "none"


def _recipes_prompt(folders: Iterable[Path]) -> tuple[str, str] | None:
    """Returns the prompt.txt that the recipe keeps beside its train.py, and where it is."""
    for file in dict.fromkeys(folder / "prompt.txt" for folder in folders if (folder / "train.py").is_file()):
        if not file.is_file():
            continue
        if "call_tool" in (prompt := read_text(file, MEGABYTE).strip()):
            return prompt, f"the recipe's ({file})"
        log.warning(
            f"{file} is not used, since it describes no <call_tool>. To use it, add --set rollout.system_prompt={file}"
        )
    return None


def index_contents(config: Config) -> dict[str, str]:
    if config.tools.search != "corpus":
        return {}
    return {"tools.index": index_content(Path(config.tools.index))}


def check_each_rewardable(config: Config, questions: list[Question], largest_group: int, path: Path | str) -> None:
    """Raises if some question lacks what the reward needs."""
    if method_named(config.reward.method).grades_answers and not config.rubrics.evolve:
        require_rubrics(questions, path)
    if config.task.kind == "grounded":
        require_passages(questions, path)
    if config.reward.is_by_reference_alone:
        require_references(questions, path)
    if not config.rubrics.evolve:
        _check_for_the_local_judge(config, questions, path)
    if config.reward.matches and config.reward.matches < largest_group:
        raise InputError(f"reward.matches: a group of {largest_group} needs at least {largest_group} matches.")


def _check_for_the_local_judge(config: Config, questions: list[Question], path: Path | str) -> None:
    """It looks for rubrics in an answer, so without them it would tie all that are relevant."""
    if config.judge.backend == "local" and method_named(config.reward.method).needs_judge:
        require_rubrics([q for q in questions if not (q.answers and config.judge.show_references)], path)


def check_rewardable(config: Config, questions: list[Question], largest_group: int, path: Path | str) -> None:
    """Checks each question, and then what only all of them together can show."""
    check_each_rewardable(config, questions, largest_group, path)
    reward = config.reward
    if (reward.exact_match_weight or reward.f1_weight or config.judge.show_references) and not any(
        question.answers for question in questions
    ):
        advice = "To name their column, add --set data.columns.answers=NAME."
        raise InputError(f"{path} has no reference answers, which these settings use. {advice}")


def read_inputs(config: Config, journal: Journal | None = None) -> Inputs:
    """`journal` is that of the run which is continued."""
    if (decay := config.optimizer.decay_steps) and config.run.max_steps > decay:
        raise InputError(
            f"The learning rate falls to 0 after optimizer.decay_steps = {decay}, so steps {decay + 1} to "
            f"{config.run.max_steps} would teach nothing. Lower --max-steps, or in a new run add "
            f"--set optimizer.decay_steps={config.run.max_steps}."
        )
    questions = _as_begun(journal, "data.path", config, partial(_read_questions, config))
    check_rewardable(config, questions, config.rollout.group_size, config.data.path)
    demonstrations, for_validation = [], []
    if config.warm_start.path:
        demonstrations = _as_begun(journal, "warm_start.path", config, partial(_read_demonstrations, config))
    if config.validation.path:
        for_validation = read_questions(Path(config.validation.path), config.data, strict=False)
    _check_for_the_local_judge(config, for_validation[: config.validation.questions], config.validation.path)
    if config.reward.is_by_reference_alone:
        require_references(for_validation[: config.validation.questions], config.validation.path)
    if config.task.kind == "grounded":
        require_passages(for_validation[: config.validation.questions], Path(config.validation.path))
    prompt, source = system_prompt_for(config)
    contents = {"data.path": content_of(questions)} | (
        {"warm_start.path": content_of(demonstrations)} if demonstrations else {}
    )
    return Inputs(config, questions, demonstrations, for_validation, prompt, source, contents | index_contents(config))


def _read_questions(config: Config) -> list[Question]:
    if not (path := Path(config.data.path)).exists():
        command = {"chat": "healthbench", "grounded": "grounded"}.get(config.task.kind, "prepare")
        close = suggestion(path.name, (file.name for file in path.parent.glob("*.*")), cutoff=0.8)
        advice = close or f" Get data with `tgrpo data {command}`, or give your own with --data."
        raise InputError(f"{path} does not exist.{advice}")
    return read_questions(path, config.data)


def _read_demonstrations(config: Config) -> list[Demonstration]:
    path = Path(config.warm_start.path)
    return read_demonstrations(path, task_for(config), config.data, thinks=thinking_is_on(config))


def _source_of(config: Config, setting: str) -> str:
    """Returns a digest of an input's bytes, and of the settings that say how to read it."""
    file, how = Path(flatten(config.model_dump())[setting]), config.data.model_dump(include={"columns", "sheet"})
    return digest(file.is_file() and sha256_of(file), how)


def _as_begun(journal: Journal | None, setting: str, config: Config, read: Callable[[], list[Row]]) -> list[Row]:
    """Returns an input's rows. While its file is unchanged they come from the journal, whatever a reader would say."""
    if journal is None:
        return read()
    if (kept := journal.input(setting, _source_of(config, setting))) is not None:
        return list(_ROWS[setting].validate_json(kept))
    content = read_experiment(journal).contents.get(setting)
    return as_an_earlier_release_read(setting, config, content, read) if not journal.has_inputs() else read()


def keep_inputs(inputs: Inputs, journal: Journal) -> None:
    for setting, rows in (("data.path", inputs.questions), ("warm_start.path", inputs.demonstrations)):
        if rows and journal.input(setting, source := _source_of(inputs.config, setting)) is None:
            journal.keep_input(setting, source, _ROWS[setting].dump_json(rows, exclude_defaults=True))


def usable_questions(inputs: Inputs, experiment: Experiment) -> list[Question]:
    skipped = set(experiment.overlong)
    return [question for index, question in enumerate(inputs.questions) if index not in skipped]


class ValidationSet(NamedTuple):
    questions: list[Question]
    trained_on: int  # how many of them are trained on; none, unless the user has asked for those
    left_out: int  # further ones, for being trained on


def validation_set(inputs: Inputs, experiment: Experiment, commits: Sequence[Commit]) -> ValidationSet:
    """Returns the validation questions that the run will not have trained on by its last step."""
    config, questions = inputs.config, usable_questions(inputs, experiment)
    if not inputs.for_validation:
        return ValidationSet([], 0, 0)
    start = commits[0] if commits else experiment.resumed or Commit(weights=Weights())
    if not config.data.replacements:  # a replacement may be any question
        draws = (config.run.max_steps - start.step) * config.data.questions_per_batch
        questions = drawn(questions, config, start.cursor, min(draws, 2 * len(questions)))
    shown = (each.question for each in inputs.demonstrations)
    trained_on = {*trained_on_in([start, *commits]), *fingerprints([*questions, *shown])}
    left_out = () if config.validation.include_trained else trained_on
    kept = held_out(inputs.for_validation, left_out, config.validation.path)
    chosen = kept[: config.validation.questions]
    return ValidationSet(
        chosen, sum(fingerprint(q) in trained_on for q in chosen), len(inputs.for_validation) - len(kept)
    )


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
    inputs: Inputs, recorded: Experiment | None, checkpoint: Checkpoint | None, codec: Callable[[], Codec]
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
        return recorded.model_copy(update={"config": config})
    if checkpoint:
        check_fit(checkpoint, config)
        check_weights(checkpoint, to_train=True)
        if (done := checkpoint.start.step) >= config.run.max_steps:
            raise InputError(
                f"{checkpoint.path} has {done} steps done, and --max-steps counts them. Give more than {done}."
            )
        if checkpoint.system_prompt and not config.rollout.system_prompt:
            prompt, source = checkpoint.system_prompt, str(checkpoint.path)
        elif source == "built-in" and checkpoint.is_the_recipes:
            prompt, source = _prompt_beside(checkpoint, config) or (prompt, source)
    limit = min(config.data.max_prompt_tokens, config.rollout.max_total_tokens - 1)
    skipped = overlong(inputs.questions, codec(), task_for(config), prompt, limit)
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
    return checkpoint.start.model_copy(update={"cursor": cursor, "trained_on": checkpoint.trained_on()})


def _prompt_beside(checkpoint: Checkpoint, config: Config) -> tuple[str, str] | None:
    """Returns the prompt of the recipe's folder that a checkpoint lies in. The checkpoint itself does not hold it."""
    if found := _recipes_prompt(checkpoint.path.resolve().parents[:3]):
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
