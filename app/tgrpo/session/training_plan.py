"""From a caller's settings to a training run that is ready to start."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tgrpo.agents.tasks.base import check_tool_calls, tokenizer_for
from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.settings.config import EXPERIMENT_KEYS, Config, flatten
from tgrpo.core.settings.loading import FILLED_IN, Layer
from tgrpo.runtime.journal import JOURNAL, Journal
from tgrpo.session.checkpoints import read_checkpoint
from tgrpo.session.configuring import Invocation, merged
from tgrpo.session.folders import reading_journal
from tgrpo.session.kept_inputs import kept_inputs
from tgrpo.session.starting_weights import check_weights
from tgrpo.session.stored_paths import with_paths_from_here
from tgrpo.session.tool_definitions import with_tool_definitions
from tgrpo.session.user_functions import code_for
from tgrpo.session.workers import missing_here, refuse
from tgrpo.training.checkpoints import Checkpoint
from tgrpo.training.commits import has_bought_anything, has_verdicts
from tgrpo.training.experiment import check_learning_rates, settle_experiment
from tgrpo.training.inputs import Inputs, read_inputs
from tgrpo.training.jobs import training_kinds
from tgrpo.training.run import Experiment, missing_steps, read_experiment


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
    layers = training_layers(invocation, checkpoint)
    config = invocation.config_from(layers)
    with _journal_of(Path(config.run.output_dir, config.run.name)) as journal:
        begun = _begun(journal) if journal else None
        if checkpoint and not begun:
            check_weights(checkpoint, to_train=True)
        check_learning_rates(config, begun.config if begun else None)
        tools = begun.config.tools if begun and config.tools.served else None
        config = with_tool_definitions(invocation, config, tools)
        missing = [] if dry_run else missing_here(invocation.environment, config, training_kinds(config))
        try:
            inputs = read_inputs(config, kept_inputs(journal, config) if journal and begun else {})
        except InputError as error:
            raise refuse([*missing, str(error)]) if missing else error from None
    if missing:
        raise refuse(missing)
    if begun and invocation.config_name and (kept := _kept_beside_the_file(invocation, config)):
        log.info(f"The run keeps these settings, which {invocation.config_name} does not name: {', '.join(kept)}")
    if checkpoint:
        _check_code_is_named(invocation, checkpoint, config)
    code_for(invocation, config, training_kinds(config))
    if config.is_native:
        check_tool_calls(config, invocation.environment.tgrpo_model_hub)
    return Plan(invocation, inputs, checkpoint, tuple(key for key in FILLED_IN if key not in merged(layers)))


def _check_code_is_named(invocation: Invocation, checkpoint: Checkpoint, config: Config) -> None:
    """A checkpoint never makes code load, and a reward must not be dropped without a word."""
    if config.agent.is_set and not merged(invocation.layers()).keys() & {"agent.function", "agent.command"}:
        flag = "--agent" if config.agent.function else "--agent-command"
        raise InputError(
            f"{checkpoint.path} was trained through an agent, which runs only where you name it. If you trust it, "
            f"add {flag} {shlex.quote(config.agent.function or config.agent.command)}"
        )
    used = config.reward.functions or checkpoint.settings.get("reward.functions")
    if used and "reward.functions" not in merged(invocation.layers()):
        raise InputError(
            f"{checkpoint.path} was trained with reward functions, which run only where you name them. If you trust "
            f"them, add --set reward.functions={shlex.quote(','.join(used))}. To leave them out, give none."
        )


def training_layers(invocation: Invocation, checkpoint: Checkpoint | None) -> list[Layer]:
    """Returns the layers of a run's settings. A run that is continued takes the place of a checkpoint among them."""
    place = _beside_the_recipes_run(checkpoint)
    is_named = "run.name" in invocation.given or "run.output_dir" in invocation.given
    if checkpoint and not is_named and (own := checkpoint.path.with_name(JOURNAL)).is_file():  # it may be a copy
        folder = own.parent if own.parent.name else own.parent.resolve()
        place = [Layer(str(folder), {"run.name": folder.name, "run.output_dir": str(folder.parent)})]
    named = merged(layers := invocation.layers(*place, checkpoint=checkpoint))
    with _journal_of(Path(str(named.get("run.output_dir", "outputs")), str(named["run.name"]))) as journal:
        if journal is None:
            return layers
        is_spelt_out = checkpoint or invocation.config_name or invocation.given.keys() & EXPERIMENT_KEYS
        if is_spelt_out and not has_bought_anything(journal):
            return invocation.layers(_remembered(journal, whole=False), checkpoint=checkpoint)
        return invocation.layers(_remembered(journal, whole=True))


@contextmanager
def _journal_of(folder: Path) -> Iterator[Journal | None]:
    """Yields the journal of a folder that holds a run, to read."""
    if not (folder / JOURNAL).is_file():
        yield None
        return
    with reading_journal(folder) as journal:
        yield journal if journal.fact("experiment") else None


def _kept_beside_the_file(invocation: Invocation, config: Config) -> list[str]:
    named = {*merged(invocation.layers()), *FILLED_IN, "run.output_dir", "tools.definitions"}
    unusual = flatten(config.model_dump(exclude_defaults=True))
    with suppress(InputError):  # some follow from those that it names, unless it makes no config by itself
        alone = flatten(invocation.config().model_dump(exclude_defaults=True))
        unusual = {key: value for key, value in unusual.items() if (key, value) not in alone.items()}
    return [key for key in unusual if not any(f"{name}.".startswith(f"{key}.") for name in named)]


def _remembered(journal: Journal, *, whole: bool) -> Layer:
    """Returns what a run remembers of its settings. One that starts over, having bought nothing, keeps its budget.

    What followed from the environment does so again, except for a judge that has given a verdict.
    """
    experiment, folder = read_experiment(journal), journal.path.parent
    fixed = EXPERIMENT_KEYS if has_verdicts(journal) else ()
    settings = {
        key: value
        for key, value in with_paths_from_here(flatten(experiment.config.model_dump()), folder).items()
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
    return read_experiment(journal) if has_bought_anything(journal) else None
