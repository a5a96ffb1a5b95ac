"""Everything that a training run reads, checked before anything is paid for."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tgrpo.data.format_1_questions import read_format_1_questions
from tgrpo.data.prepare import AUTHORS_PROMPT
from tgrpo.data.questions import read_questions, require_passages, require_references, require_rubrics
from tgrpo.data.screening import overlong
from tgrpo.data.transcripts import Demonstration, read_demonstrations
from tgrpo.errors import InputError
from tgrpo.files import MEGABYTE, read_text
from tgrpo.log import log
from tgrpo.records import Question
from tgrpo.rewards.base import method_named
from tgrpo.runs.checkpoints import Checkpoint, is_local
from tgrpo.runs.folder import began_in_format_1
from tgrpo.runs.run import Experiment, check_same
from tgrpo.runs.starting_weights import check_weights
from tgrpo.settings.config import HIGHEST_LEARNING_RATE, RUINOUS_LEARNING_RATE, Config
from tgrpo.tasks.agent import Codec
from tgrpo.tasks.base import task_for, thinking_is_on
from tgrpo.tasks.research import SHORT_ANSWER_PROMPT
from tgrpo.text import digest, suggestion
from tgrpo.tools.index_folder import index_content
from tgrpo.tools.toolbox import with_extra_tools


@dataclass(frozen=True)
class Inputs:
    """A run's questions, transcripts and prompt, with a digest of each file's content."""

    config: Config
    questions: list[Question]
    demonstrations: list[Demonstration]
    held_out: list[Question]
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
    if config.reward.matches and config.reward.matches < largest_group:
        raise InputError(f"reward.matches: a group of {largest_group} needs at least {largest_group} matches.")


def check_rewardable(config: Config, questions: list[Question], largest_group: int, path: Path | str) -> None:
    """Checks each question, and then what only all of them together can show."""
    check_each_rewardable(config, questions, largest_group, path)
    reward = config.reward
    if (reward.exact_match_weight or reward.f1_weight or config.judge.show_references) and not any(
        question.answers for question in questions
    ):
        advice = "To name their column, add --set data.columns.answers=NAME."
        raise InputError(f"{path} has no reference answers, which these settings use. {advice}")
    judges_locally = config.judge.backend == "local" and method_named(config.reward.method).needs_judge
    bare = sum(not (q.rubrics or (q.answers and config.judge.show_references)) for q in questions)
    if judges_locally and not config.rubrics.evolve and bare:
        log.warning(f"{bare} questions have no rubrics, so the local judge will tie all their relevant answers")


def read_inputs(config: Config) -> Inputs:
    if (decay := config.optimizer.decay_steps) and config.run.max_steps > decay:
        raise InputError(
            f"The learning rate falls to 0 after optimizer.decay_steps = {decay}, so steps {decay + 1} to "
            f"{config.run.max_steps} would teach nothing. Lower --max-steps, or in a new run add "
            f"--set optimizer.decay_steps={config.run.max_steps}."
        )
    path = Path(config.data.path)
    if not path.exists():
        command = {"chat": "healthbench", "grounded": "grounded"}.get(config.task.kind, "prepare")
        close = suggestion(path.name, (file.name for file in path.parent.glob("*.*")), cutoff=0.8)
        advice = close or f" Get data with `tgrpo data {command}`, or give your own with --data."
        raise InputError(f"{path} does not exist.{advice}")
    # A run that version 0.1 began goes on with its data as that version read it.
    as_in_format_1 = began_in_format_1(Path(config.run.output_dir, config.run.name))
    questions = read_format_1_questions(path) if as_in_format_1 else read_questions(path, config.data)
    check_rewardable(config, questions, config.rollout.group_size, path)
    demonstrations, held_out = [], []
    if config.warm_start.path:
        file, thinks = Path(config.warm_start.path), thinking_is_on(config)
        demonstrations = read_demonstrations(
            file, task_for(config), config.data, thinks=thinks, as_in_format_1=as_in_format_1
        )
    if config.validation.path:
        held_out = _held_out(config, as_in_format_1=as_in_format_1)[: config.validation.questions]
    if config.reward.is_by_reference_alone:
        require_references(held_out, config.validation.path)
    if config.task.kind == "grounded":
        require_passages(held_out, Path(config.validation.path))
    if seen := {question.query for question in held_out} & {question.query for question in questions}:
        log.warning(f"{len(seen)} validation questions are in the training data too, which flatters the win rate")
    prompt, source = system_prompt_for(config)
    contents = {"data.path": digest([question.model_dump(exclude_defaults=True) for question in questions])}
    if demonstrations:
        contents["warm_start.path"] = digest([shown.model_dump(exclude_defaults=True) for shown in demonstrations])
    return Inputs(config, questions, demonstrations, held_out, prompt, source, contents | index_contents(config))


def _held_out(config: Config, *, as_in_format_1: bool) -> list[Question]:
    path = Path(config.validation.path)
    if as_in_format_1:
        with suppress(InputError):  # validation may be turned on later, with a kind of file that is new since
            return read_format_1_questions(path)
    return read_questions(path, config.data, strict=False)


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
        elif source == "built-in" and not checkpoint.settings:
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
        resumed=checkpoint.start if checkpoint else None,
    )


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
