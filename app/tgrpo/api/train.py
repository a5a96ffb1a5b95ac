"""What `train` and `demo` share: from settings to an open run on the queue."""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import structlog

from tgrpo.api.configuring import configure, spec_for
from tgrpo.api.session import missing_here, on_the_queue, refuse
from tgrpo.cli.lifecycle import run_async
from tgrpo.errors import InputError
from tgrpo.jobs.kinds import training_kinds
from tgrpo.policy.tokenizer import load_tokenizer
from tgrpo.queue.dispatcher import Jobs
from tgrpo.runs import outputs
from tgrpo.runs.checkpoints import Checkpoint, read_checkpoint
from tgrpo.runs.folder import hold_folder
from tgrpo.runs.inputs import Inputs, read_inputs, settle_experiment
from tgrpo.runs.run import Experiment, Run, recorded_experiment
from tgrpo.runs.tracker import tracking
from tgrpo.settings.environment import Environment
from tgrpo.training.coordinator import Coordinator
from tgrpo.training.narration import log_step, summarise
from tgrpo.training.progress import TrainingProgress
from tgrpo.training.states import States
from tgrpo.training.validation import Validator

T = TypeVar("T")
log = structlog.get_logger()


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
        if plan.checkpoint and plan.checkpoint.start != experiment.resumed:
            log.warning(
                "this run has a journal, so it goes on from there. To go back to --resume, add a new --run-name"
            )
        with tracking(config, folder.path, folder.id, {"prompt": experiment.prompt_source}) as track:
            # Online, SwanLab drops the steps that it already has, so this fills any gap that an outage left.
            for commit in list(run.commits.values())[1:]:
                track(commit.step, commit.metrics)
            run.listeners += [track, log_step]
            try:
                yield run
            finally:
                summarise(run, time.monotonic() - started)


def work_on(plan: Plan, run: Run, work: Callable[[Jobs], Awaitable[T]]) -> T:
    """Runs `work` on the queue, with the workers and the display of a training run."""
    spec, kinds = spec_for(run.config, run.experiment.system_prompt, run.folder.path), training_kinds(run.config)
    return run_async(on_the_queue(run.folder, spec, plan.environment, kinds, work, TrainingProgress(run)))


async def train_on(jobs: Jobs, run: Run, inputs: Inputs) -> None:
    skipped = set(run.experiment.overlong)
    questions = [question for index, question in enumerate(inputs.questions) if index not in skipped]
    states, validator = States(run, jobs, inputs.demonstrations), Validator(run, jobs, inputs.held_out)
    await Coordinator(run, jobs, states, validator, questions).train()
