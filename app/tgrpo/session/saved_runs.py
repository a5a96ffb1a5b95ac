"""A run that a command opens in order to evaluate its steps."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.records import Commit
from tgrpo.core.settings.config import flatten
from tgrpo.core.settings.loading import Layer
from tgrpo.evaluation.variants import StudiedRun
from tgrpo.models.saves import damage_in
from tgrpo.runtime.journal import JOURNAL
from tgrpo.session.checkpoints import read_checkpoint
from tgrpo.session.configuring import EVALUATION, Invocation, inherited
from tgrpo.session.exports import AGENT_FILE
from tgrpo.session.folders import find_run, reading_journal
from tgrpo.session.policy import EvaluatedPolicy
from tgrpo.session.stored_paths import with_paths_from_here
from tgrpo.training.checkpoints import checkpoint_name, is_local, locate, trained_on_in
from tgrpo.training.commits import commits_in
from tgrpo.training.run import Experiment, read_experiment
from tgrpo.training.studied import as_studied


@dataclass(frozen=True)
class SavedRun:
    """A run with at least one step, opened by a command that evaluates it."""

    folder: Path
    experiment: Experiment
    commits: list[Commit]
    studied: StudiedRun

    def policy_at(self, commit: Commit, invocation: Invocation, judge: str = "") -> EvaluatedPolicy:
        """Returns one step's weights under the run's settings. `judge` is BACKEND:MODEL, or empty for the run's own."""
        stored = with_paths_from_here(flatten(self.experiment.config.model_dump()), self.folder)
        own = Layer(str(self.folder), inherited(stored))
        config, weights = invocation.with_judge(judge).config(own, EVALUATION), locate(commit.weights, self.folder)
        trained_on = partial(trained_on_in, [earlier for earlier in self.commits if earlier.step <= commit.step])
        return EvaluatedPolicy(invocation, config, weights, self.experiment.system_prompt, trained_on=trained_on)


def open_saved_run(name: str, output_dir: Path = Path("outputs")) -> SavedRun:
    folder = find_run(name, output_dir)
    with reading_journal(folder) as journal:
        experiment, commits = read_experiment(journal), commits_in(journal)
        if len(commits) < 2:
            raise InputError(f"{folder} has no committed step yet.")
        studied = as_studied(folder.resolve().name, journal, experiment, commits[-1].step)
    return SavedRun(folder, experiment, commits, studied)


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


def checkpoints_at(run: Path, steps: str) -> list[tuple[Path, bool]]:
    """Returns the checkpoint of each of a run's steps, and whether the start of its run is meant.

    `steps` is "all", or numbers with commas between. The start counts as a step.
    """
    folder = read_checkpoint(run).path.parent
    if not (folder / JOURNAL).is_file():
        raise InputError(f"--steps needs a run's folder, and {folder} is none. Give --checkpoint RUN.")
    first, *later = open_saved_run(str(folder.resolve())).commits
    saved = {first.step: (run, True)} | {
        c.step: (folder / checkpoint_name(c.step), False) for c in later if c.checkpoint
    }
    wanted = list(map(str, saved)) if steps.strip().lower() == "all" else steps.replace(",", " ").split() or [steps]
    if unknown := [step for step in wanted if not (step.isdecimal() and int(step) in saved)]:
        raise InputError(f"--steps {unknown[0]}: give all, or some of the steps that {folder} has kept: {list(saved)}.")
    return [saved[int(step)] for step in wanted]
