"""Training: from a caller's settings to an open run on the queue."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tgrpo.api.configuring import Invocation
from tgrpo.api.session import missing_here, on_the_queue, refuse
from tgrpo.api.tools import with_tool_definitions
from tgrpo.errors import InputError
from tgrpo.jobs.client import Jobs
from tgrpo.jobs.kinds import training_kinds
from tgrpo.jobs.spec import RunSpec
from tgrpo.log import log
from tgrpo.policy.tokenizer import tokenizer_for
from tgrpo.runs import outputs
from tgrpo.runs.checkpoints import Checkpoint, checkpoint_name, read_checkpoint
from tgrpo.runs.folder import JOURNAL, began_in_format_1, hold_folder
from tgrpo.runs.inputs import Inputs, check_learning_rates, read_inputs, settle_experiment
from tgrpo.runs.journal import Journal
from tgrpo.runs.run import Experiment, Run, missing_steps, read_experiment, recorded_experiment
from tgrpo.runs.starting_weights import own_export, with_own_weights
from tgrpo.runs.tracker import tracking
from tgrpo.services.threads import in_thread
from tgrpo.settings.config import Config, experiment_of, flatten
from tgrpo.settings.loading import Layer
from tgrpo.training.coordinator import Coordinator
from tgrpo.training.narration import log_step
from tgrpo.training.progress import TrainingProgress
from tgrpo.training.states import States
from tgrpo.training.validation import Validator

# Each with the name that the old config has now, if any, and the settings that it had then.
_CHANGED_SINCE_0_1: dict[str, tuple[str | None, dict[str, Any]]] = {
    "demo": ("demo-coverage", {}),
    "grace-local": (None, {}),
    "dr-tulu": ("dr-tulu", {"tools.extra": ()}),
}


@dataclass(frozen=True)
class TrainingRun:
    """A run whose steps are all done."""

    folder: Path
    metrics: list[dict[str, float]]  # a dict for each step, with its number under "step"
    checkpoint: Path | None  # the latest checkpoint file; None if the run took no step


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start: everything that it reads has been checked."""

    invocation: Invocation
    inputs: Inputs
    checkpoint: Checkpoint | None

    @property
    def folder(self) -> Path:
        return Path(self.inputs.config.run.output_dir, self.inputs.config.run.name)

    def experiment(self, recorded: Experiment | None) -> Experiment:
        config, hub = self.inputs.config, self.invocation.environment.tgrpo_model_hub
        return settle_experiment(self.inputs, recorded, self.checkpoint, lambda: tokenizer_for(config, hub))


def training_config(invocation: Invocation, checkpoint: Checkpoint | None) -> Config:
    """Returns the config to train with. A run that is named with no config continues with its own settings.

    A command that spells out the run's experiment again stands by itself, so leaving a flag off it still undoes it.
    """
    invocation = _as_it_was_begun(invocation)
    given = invocation.given
    folder = Path(str(given.get("run.output_dir", "outputs")), str(given.get("run.name")))
    if checkpoint or invocation.config_name or "run.name" not in given or not (folder / JOURNAL).is_file():
        return invocation.config(*invocation.remembered_by(checkpoint), *_beside_the_recipes_run(checkpoint, given))
    with closing(Journal(folder / JOURNAL, read_only=True)) as journal:
        if journal.fact("experiment") is None:
            return invocation.config()
        own = read_experiment(journal).config
        if given.keys() & experiment_of(own).keys():
            with suppress(InputError):
                recorded = recorded_experiment(journal, spelt_out := invocation.config())
                if recorded is None or experiment_of(recorded.config) == experiment_of(spelt_out):
                    return spelt_out
    return invocation.config(Layer(str(folder), flatten(own.model_dump()) | {"run.output_dir": str(folder.parent)}))


def _as_it_was_begun(invocation: Invocation) -> Invocation:
    """Lets a run that version 0.1 began go on, where the shipped config that it names has changed since."""
    shipped, given = str(invocation.config_name), invocation.given
    name = str(given.get("run.name", shipped))
    folder = Path(str(given.get("run.output_dir", "outputs")), name)
    if shipped not in _CHANGED_SINCE_0_1 or not began_in_format_1(folder):
        return invocation
    config_name, settings = _CHANGED_SINCE_0_1[shipped]
    return replace(invocation, config_name=config_name).with_defaults({"run.name": name} | settings)


def _beside_the_recipes_run(checkpoint: Checkpoint | None, given: Mapping[str, Any]) -> list[Layer]:
    """Returns where runs go after a checkpoint of the recipe's, whose `output_dir` is one run's own folder."""
    if checkpoint is None or checkpoint.settings or "run.output_dir" not in checkpoint.flags:
        return []
    written, own = Path(str(checkpoint.flags["run.output_dir"])), checkpoint.path.parent
    name = str(given.get("run.name", checkpoint.flags.get("run.name")))
    is_a_runs_folder = written.name in (own.resolve().name, checkpoint.flags.get("run.name"))
    if not is_a_runs_folder or (written / name / JOURNAL).is_file():  # version 0.1 put the new run inside it
        return []
    parent = own.parent if written.is_absolute() and written.name == own.name else written.parent
    return [Layer(str(checkpoint.path), {"run.output_dir": str(parent)})]


def plan_training(invocation: Invocation, resume: Path | None = None, *, dry_run: bool = False) -> Plan:
    """Reads and checks a run's inputs. Everything that is missing is reported at once."""
    checkpoint = read_checkpoint(resume) if resume else None
    config = training_config(invocation, checkpoint)
    begun = _begun(config)
    if begun and checkpoint and (own := own_export(Path(config.run.output_dir, config.run.name), begun)):
        place = {"run.name": config.run.name, "run.output_dir": config.run.output_dir}
        checkpoint, config = own, training_config(invocation.with_fixed(place), own)
    check_learning_rates(config, begun.config if begun else None)
    config = with_tool_definitions(invocation, config, begun.config.tools if begun and config.tools.served else None)
    missing = [] if dry_run else missing_here(invocation.environment, config, training_kinds(config))
    try:
        inputs = read_inputs(config)
    except InputError as error:
        raise refuse([*missing, str(error)]) if missing else error from None
    if missing:
        raise refuse(missing)
    return Plan(invocation, inputs, checkpoint)


def _begun(config: Config) -> Experiment | None:
    """Returns the experiment of the run that this config continues, if it has bought anything."""
    file = Path(config.run.output_dir, config.run.name, JOURNAL)
    if not file.is_file():
        return None
    with closing(Journal(file, read_only=True)) as journal:
        journal.check()
        if problem := missing_steps(journal):
            raise InputError(
                f"{problem} Or go on from its last checkpoint in a new run, with --resume and another --run-name."
            )
        return read_experiment(journal) if journal.has_work() else None


async def run_training(plan: Plan, afterwards: Callable[[Jobs, Run], Awaitable[None]] | None = None) -> TrainingRun:
    """Trains to the last step. `afterwards` then runs with the same workers."""

    async def work(jobs: Jobs) -> None:
        skipped = set(run.experiment.overlong)
        questions = [question for index, question in enumerate(plan.inputs.questions) if index not in skipped]
        states, validator = States(run, jobs, plan.inputs.demonstrations), Validator(run, jobs, plan.inputs.held_out)
        await Coordinator(run, jobs, states, validator, questions).train()
        if afterwards:
            await afterwards(jobs, run)

    async with _open_run(plan) as run:
        spec = RunSpec(config=run.config, system_prompt=run.experiment.system_prompt, folder=str(plan.folder))
        kinds, spend = training_kinds(run.config), run.journal.spend()
        await on_the_queue(plan.invocation, run.folder, spec, kinds, work, spend=spend, progress=TrainingProgress(run))
    metrics = [{"step": commit.step, **commit.metrics} for commit in run.commits.values() if commit.metrics]
    checkpoint = plan.folder / checkpoint_name(run.last.step) if run.last.checkpoint else None
    return TrainingRun(plan.folder, metrics, checkpoint)


@asynccontextmanager
async def _open_run(plan: Plan) -> AsyncIterator[Run]:
    with hold_folder(plan.folder) as folder:
        recorded = recorded_experiment(folder.journal, plan.inputs.config)
        is_the_recipes = not folder.journal.fact("experiment") and outputs.foreign_files(folder.path)
        if is_the_recipes and not plan.checkpoint:
            advice = "Continue it with --resume and one of its checkpoints, or choose another --run-name."
            raise InputError(f"{folder.path} holds a run that has no journal. {advice}")
        experiment = await in_thread(lambda: plan.experiment(recorded))
        if (checkpoint := plan.checkpoint) and not recorded:
            experiment = await in_thread(partial(with_own_weights, experiment, checkpoint, folder.path))
            if is_the_recipes:
                outputs.set_aside(folder.path, checkpoint.start.step, "before-resume")
        run, config = Run(folder, experiment), experiment.config
        log.info(
            f"continuing after step {run.last.step}" if run.commits else "starting",
            run=folder.path,
            questions=len(plan.inputs.questions) - len(experiment.overlong),
            too_long=len(experiment.overlong),
            prompt=experiment.prompt_source,
        )
        if checkpoint and not (experiment.resumed and experiment.resumed.step == checkpoint.start.step):
            log.warning(
                "this run has a journal, so it goes on from there. To go back to --resume, add a new --run-name"
            )
        async with tracking(config, folder.path, folder.id, {"prompt": experiment.prompt_source}) as track:
            # Online, SwanLab drops the steps that it already has, so this fills any gap that an outage left.
            for commit in list(run.commits.values())[1:]:
                track(commit.step, commit.metrics)
            run.listeners += [track, partial(log_step, run)]
            yield run
