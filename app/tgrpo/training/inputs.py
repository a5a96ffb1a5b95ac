"""Everything that a training run reads, checked before anything is paid for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.agents.tasks.base import task_for, thinking_is_on
from tgrpo.agents.tasks.research import SHORT_ANSWER_PROMPT
from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.files import MEGABYTE, read_text
from tgrpo.core.log import log
from tgrpo.core.records import Question
from tgrpo.core.settings.config import Config
from tgrpo.core.text import suggestion
from tgrpo.data.questions import content_of, read_questions, require_passages, require_references, require_rubrics
from tgrpo.models.folders import content_of_model
from tgrpo.rewards.base import method_named
from tgrpo.rewards.jobs import ENTAIL, judging_kinds
from tgrpo.tools.retrieval.index_folder import describe_current_index, describe_index
from tgrpo.tools.toolbox import with_extra_tools
from tgrpo.training.demonstrations import Demonstration, read_demonstrations, read_logged
from tgrpo.training.prepare import AUTHORS_PROMPT
from tgrpo.training.run import Experiment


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
    return prompt if config.is_native else with_extra_tools(prompt, config.tools), source


def _written_prompt(config: Config) -> tuple[str, str]:
    """Returns the named file, else the authors' prompt from the recipe's folder or from a download, else our own."""
    if config.rollout.system_prompt:
        return read_text(Path(config.rollout.system_prompt), MEGABYTE).strip(), config.rollout.system_prompt
    task = task_for(config)
    if config.task.kind == "research" and config.reward.is_by_reference_alone:
        return SHORT_ANSWER_PROMPT, "built-in, for short answers"
    if config.task.kind == "research" and (theirs := recipes_prompt([Path(), Path(config.data.path).parent.parent])):
        return theirs
    for folder in (Path(config.data.path).parent, Path("datasets")) if config.task.kind == "research" else ():
        if (folder / AUTHORS_PROMPT).is_file():
            return read_text(folder / AUTHORS_PROMPT, MEGABYTE).strip(), f"the authors' ({folder / AUTHORS_PROMPT})"
    return (
        task.system_prompt,
        "built-in" if task.system_prompt else "the agent's own" if config.agent.is_set else "none",
    )


def recipes_prompt(folders: Iterable[Path]) -> tuple[str, str] | None:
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
    if not registry.spec("search", config.tools.search).needs_index:
        return {}
    description = describe_current_index(Path(config.tools.index))
    return {"tools.index": description.content, "tools.ranking": description.ranking}


def searches_by_meaning(config: Config) -> bool:
    uses_an_index = config.searches and registry.spec("search", config.tools.search).needs_index
    return uses_an_index and bool(describe_index(Path(config.tools.index)).embeddings)


def model_contents(config: Config) -> dict[str, str]:
    """Returns a digest of each model that a setting names by its folder."""
    names = {"policy.base_model": config.policy.base_model, "policy.tokenizer": config.policy.tokenizer}
    names |= {"judge.model": config.judge.model} if registry.spec("judges", config.judge.backend).is_local else {}
    names |= {"support.model": config.support.model} if ENTAIL in judging_kinds(config) else {}
    return {key: content_of_model(Path(name)) for key, name in names.items() if name and Path(name).is_dir()}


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
    if registry.spec("judges", config.judge.backend).is_local and method_named(config.reward.method).needs_judge:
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


def read_inputs(config: Config, kept: Mapping[str, list[Any]] = {}) -> Inputs:
    """`kept` has the rows that a continued run began with, by the setting that names their file."""
    if (decay := config.optimizer.decay_steps) and config.run.max_steps > decay:
        raise InputError(
            f"The learning rate falls to 0 after optimizer.decay_steps = {decay}, so steps {decay + 1} to "
            f"{config.run.max_steps} would teach nothing. Lower --max-steps, or in a new run add "
            f"--set optimizer.decay_steps={config.run.max_steps}."
        )
    questions = kept.get("data.path") or _read_questions(config)
    check_rewardable(config, questions, config.rollout.group_size, config.data.path)
    demonstrations, for_validation = list[Demonstration](), list[Question]()
    if config.warm_start.path:
        demonstrations = kept.get("warm_start.path") or read_warm_start(config)
    if config.validation.path:
        for_validation = read_questions(Path(config.validation.path), config.data, strict=False)
    validated = for_validation[: config.validation.questions]
    _check_for_the_local_judge(config, validated, config.validation.path)
    if config.reward.is_by_reference_alone:
        require_references(validated, config.validation.path)
    if config.task.kind == "grounded":
        require_passages(validated, Path(config.validation.path))
    prompt, source = system_prompt_for(config)
    contents = {"data.path": content_of(questions)}
    if demonstrations:
        contents["warm_start.path"] = content_of(demonstrations)
    contents |= index_contents(config) | model_contents(config)
    return Inputs(config, questions, demonstrations, for_validation, prompt, source, contents)


def _existing(name: str, advice: str) -> Path:
    if not (path := Path(name)).exists():
        close = suggestion(path.name, (file.name for file in path.parent.glob("*.*")), cutoff=0.8)
        raise InputError(f"{path} does not exist.{close or advice}")
    return path


def _read_questions(config: Config) -> list[Question]:
    usual = "questions" if config.tools.index else "prepare"
    command = {"chat": "healthbench", "grounded": "grounded"}.get(config.task.kind, usual)
    advice = f" Get data with `tgrpo data {command}`, or give your own with --data."
    return read_questions(_existing(config.data.path, advice), config.data)


def read_warm_start(config: Config) -> list[Demonstration]:
    advice = " Write it with `tgrpo data transcripts`, or do without: --set warm_start.path="
    path = _existing(config.warm_start.path, advice)
    if config.is_native:
        return read_logged(path, config)
    return read_demonstrations(path, task_for(config), config.data, thinks=thinking_is_on(config))


def usable_questions(inputs: Inputs, experiment: Experiment) -> list[Question]:
    skipped = set(experiment.overlong)
    return [question for index, question in enumerate(inputs.questions) if index not in skipped]
