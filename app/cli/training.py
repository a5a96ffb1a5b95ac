"""What `train` and `demo` share: from settings to an open run on the queue."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog

from app.cli.console import errors, plain
from app.cli.display import cost_line, spend_table
from app.cli.session import missing_here, refuse
from app.demo.files import DEMO_CONFIG, write_demo_files
from app.errors import InputError
from app.evaluation.validation import WIN_RATE, describe
from app.pipeline.coordinator import Coordinator
from app.pipeline.jobs import Jobs
from app.pipeline.kinds import RunSpec, training_kinds
from app.pipeline.states import States
from app.pipeline.validation import Validator
from app.policy.tokenizer import load_tokenizer
from app.runs import outputs
from app.runs.checkpoints import Checkpoint, checkpoint_name, read_checkpoint
from app.runs.folder import hold_folder
from app.runs.inputs import Inputs, read_inputs, settle_experiment
from app.runs.run import Experiment, Run, recorded_experiment, stored_validations
from app.runs.spend import total_cost
from app.runs.tracker import tracking
from app.settings.config import Config
from app.settings.environment import Environment
from app.settings.loading import Layer, build_config, file_layer, flag_layers, set_layer
from app.text import duration

log = structlog.get_logger()
_NOT_INHERITED = ("evaluator.", "budget.", "local.device")  # these belong to the command, not to the weights
HARD_FALLBACK = "The judge gave no probabilities, so strengths were fitted to its hard verdicts (Bradley-Terry)."


def inherited(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.startswith(_NOT_INHERITED)}


def evaluation_layer() -> Layer:
    """A judgement that keeps failing is reported as missing, so there is less to wait for."""
    return Layer("evaluation", {"pipeline.patience_seconds": 60})


def configure(
    environment: Environment,
    name: str | None,
    assignments: Sequence[str] | None,
    flags: Mapping[str, Any] | None = None,
    checkpoint: Checkpoint | None = None,
    *,
    training: bool = True,
) -> Config:
    """The config, then what a checkpoint remembers, then flags, then --set."""
    layers = [file_layer(name or "recipe")]
    if name == DEMO_CONFIG:
        write_demo_files()
    if checkpoint:
        remembered = checkpoint.flags if name else checkpoint.flags | inherited(checkpoint.settings)
        layers.append(Layer(str(checkpoint.path), remembered))
    layers += [] if training else [evaluation_layer()]
    return build_config([*layers, *flag_layers(flags or {}), set_layer(assignments or [])], environment)


def spec_for(config: Config, system_prompt: str = "", folder: Path | None = None) -> RunSpec:
    """With local paths made absolute, since workers may have started in another directory."""

    def anchored(name: str) -> str:
        return str(Path(name).resolve()) if name and Path(name).is_dir() else name

    policy, judge = config.policy, config.judge
    sections = {
        "policy": policy.model_copy(
            update={"base_model": anchored(policy.base_model), "tokenizer": anchored(policy.tokenizer)}
        ),
        "tools": config.tools.model_copy(update={"index": anchored(config.tools.index)}),
        "judge": judge.model_copy(update={"model": anchored(judge.model)}) if judge.backend == "local" else judge,
    }
    return RunSpec(
        config=config.model_copy(update=sections),
        system_prompt=system_prompt,
        folder=str(folder.resolve()) if folder else "",
    )


@dataclass(frozen=True)
class Plan:
    environment: Environment
    inputs: Inputs
    checkpoint: Checkpoint | None

    @property
    def folder(self) -> Path:
        return Path(self.inputs.config.run.output_dir, self.inputs.config.run.name)

    def experiment(self, recorded: Experiment | None) -> Experiment:
        name, hub = self.inputs.config.tokenizer, self.environment.tgrpo_model_hub
        return settle_experiment(self.inputs, recorded, self.checkpoint, lambda: load_tokenizer(name, hub))


def plan_training(
    environment: Environment,
    name: str | None,
    assignments: Sequence[str] | None,
    flags: Mapping[str, Any],
    resume: Path | None = None,
    *,
    dry_run: bool = False,
) -> Plan:
    checkpoint = read_checkpoint(resume) if resume else None
    config = configure(environment, name, assignments, flags, checkpoint)
    missing = [] if dry_run else missing_here(environment, config, training_kinds(config))
    try:
        inputs = read_inputs(config)
    except InputError as error:
        raise refuse([*missing, str(error)]) if missing else error from None
    if missing:
        raise refuse(missing)
    return Plan(environment, inputs, checkpoint)


@contextmanager
def open_run(plan: Plan) -> Iterator[Run]:
    started = time.monotonic()
    with hold_folder(plan.folder) as folder:
        recorded = recorded_experiment(folder.journal, plan.inputs.config)
        if not folder.journal.fact("experiment") and outputs.foreign_files(folder.path):
            if not plan.checkpoint:
                advice = "Continue it with --resume and one of its checkpoints, or choose another --run-name."
                raise InputError(f"{folder.path} holds a run that has no journal. {advice}")
            outputs.back_up(folder.path, plan.checkpoint.start.step)
        run = Run(folder, plan.experiment(recorded))
        config, experiment = run.config, run.experiment
        log.info(
            f"continuing after step {run.last.step}" if run.commits else "starting",
            run=folder.path,
            questions=len(plan.inputs.questions) - len(experiment.overlong),
            too_long=len(experiment.overlong),
            prompt=experiment.prompt_source,
        )
        with tracking(config, folder.path, folder.id, {"prompt": experiment.prompt_source}) as track:
            # Online, SwanLab drops the steps that it already has, so this fills any gap that an outage left.
            for commit in list(run.commits.values())[1:]:
                track(commit.step, commit.metrics)
            run.listeners += [track, _log_step]
            try:
                yield run
            finally:
                _summarise(run, time.monotonic() - started)


async def train_on(jobs: Jobs, run: Run, inputs: Inputs) -> None:
    skipped = set(run.experiment.overlong)
    questions = [question for index, question in enumerate(inputs.questions) if index not in skipped]
    states, validator = States(run, jobs, inputs.demonstrations), Validator(run, jobs, inputs.held_out)
    await Coordinator(run, jobs, states, validator, questions).train()


def _log_step(step: int, metrics: Mapping[str, float]) -> None:
    if WIN_RATE in metrics:
        log.info(f"step {step} validated", win_rate=describe(metrics))
        return
    log.info(
        f"step {step} committed",
        reward=f"{metrics['reward/mean']:.2f}",
        format=f"{metrics['reward/format']:.2f}",
        answered=f"{metrics['reward/has_answer']:.2f}",
        trained=int(metrics["train/examples"]),
        time=duration(metrics["time/step_seconds"]),
    )
    if metrics["reward/hard_fallback_groups"]:
        log.warning(HARD_FALLBACK)
    if not metrics["train/examples"]:
        cause = "no judged group had unequal rewards" if metrics["reward/has_answer"] else "no rollout gave an answer"
        log.warning(f"step {step} made no update: {cause}")


def _summarise(run: Run, seconds: float) -> None:
    if not (spend := run.journal.spend()) or not run.commits:
        return
    config, saved = run.config, [commit.step for commit in run.commits.values() if commit.checkpoint]
    done = f"{run.last.step} of {config.run.max_steps} steps done"
    errors.print(plain(f"\n{config.run.name}: {done}; this command took {duration(seconds)}.", "bold"))
    errors.print(spend_table(spend))
    if (cost := total_cost(spend, config.prices)) is not None:
        errors.print(plain(cost_line(cost, config.prices.currency)))
    errors.print(plain(f"Metrics: {run.folder.path / outputs.TRAIN}"))
    if saved:
        errors.print(plain(f"Latest checkpoint: {run.folder.path / checkpoint_name(saved[-1])}"))
    validations = stored_validations(run.journal)
    if (best := validations.best) is not None:
        errors.print(
            plain(f"Best checkpoint: step {best}, which wins {describe(validations.steps[best])} against the start")
        )
