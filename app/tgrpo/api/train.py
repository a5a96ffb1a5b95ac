"""Training: from a caller's settings to an open run on the queue."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.settings.config import EXPERIMENT_KEYS, Config, flatten
from tgrpo.core.settings.loading import FILLED_IN, Layer, build_config
from tgrpo.core.threads import in_thread
from tgrpo.models.tokenizer import tokenizer_for
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.journal import Journal
from tgrpo.runtime.kinds import training_kinds
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.configuring import Invocation, merged
from tgrpo.session.folders import JOURNAL, hold_folder
from tgrpo.session.starting_weights import with_own_weights
from tgrpo.session.tool_definitions import with_tool_definitions
from tgrpo.session.workers import missing_here, on_the_queue, refuse
from tgrpo.training import outputs
from tgrpo.training.checkpoints import Checkpoint, checkpoint_name, read_checkpoint
from tgrpo.training.coordinator import Coordinator
from tgrpo.training.inputs import (
    Inputs,
    ValidationSet,
    check_learning_rates,
    keep_inputs,
    read_inputs,
    settle_experiment,
    usable_questions,
    validation_set,
)
from tgrpo.training.narration import log_step
from tgrpo.training.progress import TrainingProgress
from tgrpo.training.run import Experiment, Run, missing_steps, read_experiment, recorded_experiment
from tgrpo.training.states import States
from tgrpo.training.tracker import tracking
from tgrpo.training.validation import Validator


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
    filled_in: tuple[str, ...]  # the settings that nobody named, and that follow from the environment

    @property
    def folder(self) -> Path:
        return Path(self.inputs.config.run.output_dir, self.inputs.config.run.name)

    def experiment(self, recorded: Experiment | None) -> Experiment:
        config, hub = self.inputs.config, self.invocation.environment.tgrpo_model_hub
        settled = settle_experiment(self.inputs, recorded, self.checkpoint, lambda: tokenizer_for(config, hub))
        return settled.model_copy(update={"filled_in": self.filled_in})


def plan_training(invocation: Invocation, resume: Path | None = None, *, dry_run: bool = False) -> Plan:
    """Reads and checks a run's inputs. Everything that is missing is reported at once."""
    checkpoint = read_checkpoint(resume) if resume else None
    layers = _layers(invocation, checkpoint)
    config = build_config(layers, invocation.environment)
    with _journal_of(Path(config.run.output_dir, config.run.name)) as journal:
        begun = _begun(journal) if journal else None
        check_learning_rates(config, begun.config if begun else None)
        tools = begun.config.tools if begun and config.tools.served else None
        config = with_tool_definitions(invocation, config, tools)
        missing = [] if dry_run else missing_here(invocation.environment, config, training_kinds(config))
        try:
            inputs = read_inputs(config, journal if begun else None)
        except InputError as error:
            raise refuse([*missing, str(error)]) if missing else error from None
    if missing:
        raise refuse(missing)
    if begun and invocation.config_name and (kept := _kept_beside_the_file(invocation, config)):
        log.info(f"The run keeps these settings, which {invocation.config_name} does not name: {', '.join(kept)}")
    return Plan(invocation, inputs, checkpoint, tuple(key for key in FILLED_IN if key not in merged(layers)))


def training_config(invocation: Invocation, checkpoint: Checkpoint | None) -> Config:
    return build_config(_layers(invocation, checkpoint), invocation.environment)


def _layers(invocation: Invocation, checkpoint: Checkpoint | None) -> list[Layer]:
    """Returns the layers of a run's settings. A run that is continued takes the place of a checkpoint among them."""
    place = _beside_the_recipes_run(checkpoint)
    named = merged(layers := invocation.layers(*place, checkpoint=checkpoint))
    with _journal_of(Path(str(named.get("run.output_dir", "outputs")), str(named["run.name"]))) as journal:
        if journal is None:
            return layers
        is_spelt_out = checkpoint or invocation.config_name or invocation.given.keys() & EXPERIMENT_KEYS
        if is_spelt_out and not journal.has_work():
            return invocation.layers(_remembered(journal, whole=False), checkpoint=checkpoint)
        return invocation.layers(_remembered(journal, whole=True))


@contextmanager
def _journal_of(folder: Path) -> Iterator[Journal | None]:
    """Yields the journal of a folder that holds a run, to read."""
    if not (folder / JOURNAL).is_file():
        yield None
        return
    with closing(Journal(folder / JOURNAL, read_only=True)) as journal:
        yield journal if journal.fact("experiment") else None


def _kept_beside_the_file(invocation: Invocation, config: Config) -> list[str]:
    named = {*merged(invocation.layers()), *FILLED_IN, "run.output_dir", "tools.definitions"}
    unusual = flatten(config.model_dump(exclude_defaults=True))
    return [key for key in unusual if not any(f"{name}.".startswith(f"{key}.") for name in named)]


def _remembered(journal: Journal, *, whole: bool) -> Layer:
    """Returns what a run remembers of its settings. One that starts over, having bought nothing, keeps its budget.

    What followed from the environment does so again, except for a judge that has given a verdict.
    """
    experiment, folder = read_experiment(journal), journal.path.parent
    fixed = EXPERIMENT_KEYS if journal.has_verdicts() else ()
    settings = {
        key: value
        for key, value in flatten(experiment.config.model_dump()).items()
        if (whole or key.startswith(("budget.", "prices."))) and (key in fixed or key not in experiment.filled_in)
    }
    return Layer(str(folder), settings | {"run.name": folder.name, "run.output_dir": str(folder.parent)})


def _beside_the_recipes_run(checkpoint: Checkpoint | None) -> list[Layer]:
    """Returns where runs go after a checkpoint of the recipe's, whose `output_dir` is one run's own folder."""
    if checkpoint is None or not checkpoint.is_the_recipes or "run.output_dir" not in checkpoint.flags:
        return []
    written, own = Path(str(checkpoint.flags["run.output_dir"])), checkpoint.path.parent
    if written.name not in (own.resolve().name, checkpoint.flags.get("run.name")):
        return []
    parent = own.parent if written.is_absolute() and written.name == own.name else written.parent
    return [Layer(str(checkpoint.path), {"run.output_dir": str(parent)})]


def _begun(journal: Journal) -> Experiment | None:
    """Checks a run's journal, and returns its experiment if it has bought anything."""
    journal.check()
    if problem := missing_steps(journal):
        raise InputError(
            f"{problem} Or go on from its last checkpoint in a new run, with --resume and another --run-name."
        )
    return read_experiment(journal) if journal.has_work() else None


async def run_training(plan: Plan, afterwards: Callable[[Jobs, Run], Awaitable[None]] | None = None) -> TrainingRun:
    """Trains to the last step. `afterwards` then runs with the same workers."""

    async def work(jobs: Jobs) -> None:
        states, validator = States(run, jobs, plan.inputs.demonstrations), Validator(run, jobs, validation)
        await Coordinator(run, jobs, states, validator, questions).train()
        if afterwards:
            await afterwards(jobs, run)

    async with _open_run(plan) as (run, validation):
        questions = usable_questions(plan.inputs, run.experiment)
        spec = RunSpec(config=run.config, system_prompt=run.experiment.system_prompt, folder=str(plan.folder))
        kinds, spend = training_kinds(run.config), run.journal.spend()
        await on_the_queue(plan.invocation, run.folder, spec, kinds, work, spend=spend, progress=TrainingProgress(run))
    metrics = [{"step": commit.step, **commit.metrics} for commit in run.commits.values() if commit.metrics]
    checkpoint = plan.folder / checkpoint_name(run.last.step) if run.last.checkpoint else None
    return TrainingRun(plan.folder, metrics, checkpoint)


@asynccontextmanager
async def _open_run(plan: Plan) -> AsyncIterator[tuple[Run, ValidationSet]]:
    with hold_folder(plan.folder) as folder:
        recorded = recorded_experiment(folder.journal, plan.inputs.config)
        is_the_recipes = not folder.journal.fact("experiment") and outputs.foreign_files(folder.path)
        if is_the_recipes and not plan.checkpoint:
            advice = "Continue it with --resume and one of its checkpoints, or choose another --run-name."
            raise InputError(f"{folder.path} holds a run that has no journal. {advice}")
        experiment = await in_thread(lambda: plan.experiment(recorded))
        validation = validation_set(plan.inputs, experiment, folder.journal.commits() if recorded else [])
        if (checkpoint := plan.checkpoint) and not recorded:
            experiment = await in_thread(partial(with_own_weights, experiment, checkpoint, folder.path))
            if is_the_recipes:
                outputs.set_aside(folder.path, checkpoint.start.step, "before-resume")
        keep_inputs(plan.inputs, folder.journal)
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
            yield run, validation
