"""Reading the runs in a folder, whether they are running, stopped or finished."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tgrpo.core.errors import InputError, TgrpoError
from tgrpo.core.log import log
from tgrpo.core.records import Commit
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import flatten
from tgrpo.core.settings.loading import Layer
from tgrpo.models.saves import damage_in
from tgrpo.runtime.journal import Journal
from tgrpo.runtime.spend import left_out, total_cost
from tgrpo.runtime.status import STATUS_FILE, Status
from tgrpo.session.configuring import EVALUATION, Invocation, inherited
from tgrpo.session.folders import JOURNAL, command_to_continue, find_run, state_of
from tgrpo.session.policy import EvaluatedPolicy
from tgrpo.training import outputs
from tgrpo.training.checkpoints import AGENT_FILE, checkpoint_name, is_local, locate, read_checkpoint, trained_on_in
from tgrpo.training.run import Experiment, missing_steps, read_experiment, read_validations
from tgrpo.training.validations import WIN_RATE, Validations, describe


@dataclass(frozen=True)
class RunOverview:
    """Where a run stands, and what it has spent."""

    folder: Path
    state: str  # running, finished or stopped
    steps_done: int
    steps: int
    spend: dict[str, Usage]
    cost: float | None
    currency: str  # followed by the services that the cost leaves out, if any
    status: Status | None  # the latest that its coordinator saved
    metrics_file: Path
    checkpoint: Path | None
    best: str  # a sentence on the best validated checkpoint, if there is one

    @property
    def command_to_continue(self) -> str:
        return command_to_continue(self.folder)


def overview(name: str, output_dir: Path) -> RunOverview:
    folder = find_run(name, output_dir)
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    with closing(Journal(folder / JOURNAL, read_only=True)) as journal:
        config, spend, commits = read_experiment(journal).config, journal.spend(), journal.commits()
        validations = read_validations(journal)
        if problem := missing_steps(journal):
            log.warning(problem)
    try:
        status = Status.model_validate_json((folder / STATUS_FILE).read_bytes())
    except (OSError, ValueError):
        status = None
    done, saved = max((commit.step for commit in commits), default=0), [c.step for c in commits if c.checkpoint]
    return RunOverview(
        folder=folder,
        state=state_of(folder, done, config.run.max_steps),
        steps_done=done,
        steps=max(config.run.max_steps, done),
        spend=spend,
        cost=total_cost(spend, config.prices),
        currency=config.prices.currency + left_out(spend, config),
        status=status,
        metrics_file=folder / outputs.TRAIN,
        checkpoint=folder / checkpoint_name(saved[-1]) if saved else None,
        best=_best_checkpoint(validations),
    )


def _best_checkpoint(validations: Validations) -> str:
    if (best := validations.best) is None:
        return ""
    wins = validations.steps[best]
    doubt = "" if wins[f"{WIN_RATE}_low"] > 0.5 else "; that shows no gain"
    return f"Best checkpoint: step {best}, which wins {describe(wins)} against the start{doubt}."


def list_runs(output_dir: Path) -> list[RunOverview]:
    """Returns the runs in a folder, by name. One that cannot be opened is logged, and left out."""
    found = []
    for file in sorted(output_dir.glob(f"*/{JOURNAL}")):
        try:
            with closing(Journal(file, read_only=True)) as journal:
                is_a_run = journal.fact("experiment") is not None
            found += [overview(file.parent.name, output_dir)] if is_a_run else []
        except TgrpoError as error:
            log.warning(str(error))
    return found


def report(names: Sequence[str], output_dir: Path, steps: Sequence[int] = ()) -> Path:
    """Writes a run's report.html, with the groups of `steps` for certain, or one page for several runs."""
    from tgrpo.web.report.overlay import write_overlay  # matplotlib is slow to import
    from tgrpo.web.report.page import write_report

    if names[1:] and steps:
        raise InputError("--step shows one run's groups. Name only that run.")
    folders = [find_run(name, output_dir) for name in names]
    return write_overlay(folders) if folders[1:] else write_report(folders[0], steps)


@dataclass(frozen=True)
class SavedRun:
    """A run with at least one step, opened by a command that evaluates it."""

    folder: Path
    experiment: Experiment
    commits: list[Commit]

    def policy_at(self, commit: Commit, invocation: Invocation, judge: str = "") -> EvaluatedPolicy:
        """Returns one step's weights under the run's settings. `judge` is BACKEND:MODEL, or empty for the run's own."""
        own = Layer(str(self.folder), inherited(flatten(self.experiment.config.model_dump())))
        config, weights = invocation.with_judge(judge).config(own, EVALUATION), locate(commit.weights, self.folder)
        trained_on = partial(trained_on_in, [earlier for earlier in self.commits if earlier.step <= commit.step])
        return EvaluatedPolicy(invocation, config, weights, self.experiment.system_prompt, trained_on=trained_on)


def open_saved_run(name: str, output_dir: Path = Path("outputs")) -> SavedRun:
    folder = find_run(name, output_dir)
    with closing(Journal(folder / JOURNAL, read_only=True)) as journal:
        run = SavedRun(folder, read_experiment(journal), journal.commits())
    if len(run.commits) < 2:
        raise InputError(f"{folder} has no committed step yet.")
    return run


def at_its_start(policy: EvaluatedPolicy, checkpoint: Path) -> EvaluatedPolicy:
    """Returns a checkpoint's policy with the weights that its run started from, after any warm start.

    The same questions count as held out, so that the two can be compared.
    """
    folder = read_checkpoint(checkpoint).path.parent
    if not (folder / JOURNAL).is_file():
        raise InputError(f"--before-training needs the run's folder, and {folder} is none. Give --checkpoint RUN.")
    start = locate(open_saved_run(str(folder.resolve())).commits[0].weights, folder)
    if is_local(start.state_path):
        save = Path(str(start.state_path))
        if problem := damage_in(save):
            raise InputError(f"--before-training: {problem}")
        if (save / AGENT_FILE).is_file() and read_checkpoint(save).start.step != start.step:
            raise InputError(f"--before-training: the run started from {save}, which another export has replaced.")
    return replace(policy, weights=start)
