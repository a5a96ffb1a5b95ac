"""A training run: its experiment, its commits and the files that show them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from tgrpo.core.errors import InputError
from tgrpo.core.files import json_document
from tgrpo.core.log import log
from tgrpo.core.ownership import MANIFEST, note_as_ours, write_output
from tgrpo.core.records import Commit, Group, Rollout
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import RUINOUS_LEARNING_RATE, Config, OptimizerSettings, effect_of, experiment_of
from tgrpo.core.text import excerpt
from tgrpo.runtime.journal import Folder, Journal
from tgrpo.training import outputs
from tgrpo.training.checkpoints import checkpoint_content, checkpoint_name, order_of
from tgrpo.training.commits import (
    add_commit,
    amend_commit,
    commits_in,
    groups_in,
    has_bought_anything,
    has_verdicts,
    take_back,
)
from tgrpo.training.validations import Validations

# The journal's facts that training broke and the optimizer may be changed, and of the last step that is then kept.
DIVERGED, LAST_GOOD_STEP = "diverged", "last_good_step"
TAKEN_BACK = "taken-back"
_DIFFERENCES = {"tools.ranking": "tools.index: it was built with another --language, --passage-chars or --embeddings"}


class Experiment(Record):
    """All that must stay the same for as long as a run lasts."""

    config: Config
    system_prompt: str
    prompt_source: str
    contents: dict[str, str]  # a digest of each input, by the key that names it
    overlong: tuple[int, ...] = ()  # indices of the questions that are left out
    resumed: Commit | None = None
    filled_in: tuple[str, ...] = ()  # the settings that nobody named, and that followed from the environment


def read_experiment(journal: Journal) -> Experiment:
    if (stored := journal.fact("experiment")) is None:
        raise InputError(f"{journal.path.parent} is not a training run, or it never started.")
    try:
        return Experiment.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        setting = f"{'.'.join(map(str, problem['loc'][1:]))} = {problem['input']}"
        advice = "Install the plugin that it names, or upgrade tgrpo."
        raise InputError(
            f"{journal.path.parent} was run with {excerpt(setting)}, which is unknown here. {advice}"
        ) from None


def recorded_experiment(journal: Journal, config: Config) -> Experiment | None:
    """Returns the experiment that the folder is bound to. A run that failed before it bought anything may start over.

    Until a verdict exists the judge is not bound either, so a misspelt model costs no rollouts. Nor is the optimizer,
    after an update that broke.
    """
    if not has_bought_anything(journal):
        return None
    stored = read_experiment(journal)
    unbound: dict[str, object] = {} if has_verdicts(journal) else {"judge": config.judge}
    if journal.fact(DIVERGED) or stored.config.optimizer.learning_rate >= RUINOUS_LEARNING_RATE:
        unbound |= {"optimizer": config.optimizer}
    contents = {key: content for key, content in stored.contents.items() if key.partition(".")[0] not in unbound}
    return stored.model_copy(update={"config": stored.config.model_copy(update=unbound), "contents": contents})


def read_validations(journal: Journal) -> Validations:
    return Validations.model_validate(journal.fact("validation") or {})


def missing_steps(journal: Journal) -> str:
    """Returns what to tell the user if the folder's files show later steps than its journal, or else nothing."""
    shown = outputs.last_step_shown(folder := journal.path.parent)  # first, since a running run writes these last
    if not (commits := commits_in(journal)) or shown <= commits[-1].step:
        return ""
    return (
        f"{folder} has files of step {shown}, but its journal ends at step {commits[-1].step}. It seems to have been "
        f"copied without {journal.path.name}-wal. Copy the whole folder again, with that file."
    )


def check_same(name: str, before: Experiment, config: Config, contents: Mapping[str, str]) -> None:
    old: dict[str, Any] = experiment_of(before.config)
    named = {key: value for key, value in experiment_of(config).items() if key not in contents.keys() & before.contents}
    lines = [f"  {key}: was {old[key]!r}, now {new!r}" for key, new in named.items() if new != old[key]]
    files = (
        key for key in sorted({*contents, *before.contents}) if key in before.contents or effect_of(key).names_a_file
    )
    changed = (key for key in files if contents.get(key) != before.contents.get(key))
    lines += [f"  {_DIFFERENCES.get(key, f'{key}: its content differs')}" for key in changed]
    if lines:
        advice = "Restore these settings to continue it, or choose another --run-name."
        raise InputError("\n".join([f"The run {name} is a different experiment:", *lines, advice]))


class Run:
    """A run that is open for training. It keeps the output files in step with the journal."""

    def __init__(self, folder: Folder, experiment: Experiment) -> None:
        self.folder, self.journal, self.experiment, self.config = folder, folder.journal, experiment, experiment.config
        if not has_bought_anything(self.journal):  # it may be starting over, from another checkpoint
            take_back(self.journal, -1)
        self.commits = {commit.step: commit for commit in commits_in(self.journal)}
        self.listeners: list[Callable[[int, Mapping[str, float]], None]] = []
        if self.commits:
            if not (folder.path / MANIFEST).exists():  # an earlier release wrote these
                note_as_ours(folder.path, outputs.rewritten_files(folder.path))
            self._take_back_broken_steps(read_experiment(self.journal).config.optimizer)
        self.journal.set_facts(experiment=experiment.model_dump())
        if self.commits:
            self._mend_files()

    def _take_back_broken_steps(self, before: OptimizerSettings) -> None:
        """Goes back to the last good step, if training broke and the optimizer's settings have been changed since."""
        was_too_high = before.learning_rate >= RUINOUS_LEARNING_RATE
        good = self.first.step if was_too_high else self.journal.fact(LAST_GOOD_STEP)
        if before == self.config.optimizer or good is None or good >= (last := self.last.step):
            return
        log.warning(f"going back to step {good}; the files of later steps are kept in {self.folder.path / TAKEN_BACK}")
        outputs.set_aside(self.folder.path, good, TAKEN_BACK)
        validations = read_validations(self.journal)
        if validations.steps:
            kept = {step: metrics for step, metrics in validations.steps.items() if step <= good}
            (self.folder.path / outputs.BEST).unlink(missing_ok=True)
            self.keep_validations(validations.model_copy(update={"steps": kept}))
        ahead = 1 + self.config.pipeline.max_staleness  # these steps were sampled from good weights, so they are reused
        scopes = [scope for step in range(good + 1, last + 1) for scope in (f"step-{step + ahead}", f"held-out-{step}")]
        take_back(self.journal, good, scopes)
        self.commits = {step: commit for step, commit in self.commits.items() if step <= good}

    @property
    def first(self) -> Commit:
        return next(iter(self.commits.values()))

    @property
    def last(self) -> Commit:
        return next(reversed(self.commits.values()))

    def begin(self, commit: Commit) -> None:
        add_commit(self.journal, commit)
        self.commits[commit.step] = commit
        self._mend_files()

    def commit(self, commit: Commit, groups: Sequence[Group], rollouts: Sequence[Sequence[Rollout]]) -> None:
        if (commit.step, commit.parent) != (self.last.step + 1, self.last.weights.state_path):
            raise AssertionError(f"step {commit.step} does not follow from the last commit")
        if self.journal.fact(DIVERGED):
            self.journal.set_facts(**{DIVERGED: False, LAST_GOOD_STEP: None})
        add_commit(self.journal, commit, groups)
        self.folder.check_in_place()
        self.commits[commit.step] = commit
        self._log_groups(commit.step, groups, rollouts)
        outputs.append(self.folder.path / outputs.TRAIN, [outputs.metrics_line(commit.step, commit.metrics)])
        self._write_snapshots(commit)
        self.announce(commit.step, commit.metrics)

    def amend(self, commit: Commit) -> None:
        amend_commit(self.journal, commit)
        self.folder.check_in_place()
        self.commits[commit.step] = commit
        self._write_snapshots(commit)

    def announce(self, step: int, metrics: Mapping[str, float]) -> None:
        for listener in self.listeners:
            listener(step, metrics)

    def keep_validations(self, validations: Validations) -> None:
        """Stores the validation results, and names the best checkpoint so far."""
        self.journal.set_facts(validation=validations.model_dump(mode="json"))
        self.folder.check_in_place()
        lines = (outputs.metrics_line(step, validations.steps[step]) for step in sorted(validations.steps))
        write_output(self.folder.path / outputs.VALIDATION, b"".join(lines))
        if (best := validations.best) is not None:
            write_output(self.folder.path / outputs.BEST, (self.folder.path / checkpoint_name(best)).read_bytes())

    def played(self, step: int) -> tuple[list[Group], list[list[Rollout]]]:
        groups = groups_in(self.journal, step)
        return groups, [self.journal.results(group.rollouts, Rollout) for group in groups]

    def _log_groups(self, step: int, groups: Sequence[Group], rollouts: Sequence[Sequence[Rollout]]) -> None:
        lines = (outputs.judge_line(step, *played) for played in zip(groups, rollouts, strict=True))
        outputs.append(self.folder.path / outputs.JUDGE, lines)

    def _write_snapshots(self, commit: Commit) -> None:
        folder, step = self.folder.path, commit.step
        file = folder / f"rollout-step-{step}.jsonl"
        if commit.metrics and (commit.checkpoint or step == 1) and not file.exists():
            played = ((group, self.journal.results(group.rollouts, Rollout)) for group in groups_in(self.journal, step))
            write_output(file, (line for pair in played for line in outputs.rollout_lines(step, *pair)))
        if commit.checkpoint:
            history = [earlier for earlier in self.commits.values() if earlier.step <= step]
            order = order_of(self.config, self.experiment.contents)
            content = checkpoint_content(history, self.config, self.experiment.system_prompt, folder, order)
            write_output(folder / checkpoint_name(step), json_document(content))

    def _mend_files(self) -> None:
        folder, start, last = self.folder.path, self.first.step, self.last.step
        steps = range(start + 1, last + 1)
        whole = outputs.trim(folder / outputs.TRAIN, start, dict.fromkeys(steps, 1))
        missing = [outputs.metrics_line(step, self.commits[step].metrics) for step in range(whole + 1, last + 1)]
        outputs.append(folder / outputs.TRAIN, missing)
        whole = outputs.trim(folder / outputs.JUDGE, start, dict.fromkeys(steps, self.config.data.questions_per_batch))
        for step in range(whole + 1, last + 1):
            self._log_groups(step, *self.played(step))
        for commit in self.commits.values():
            self._write_snapshots(commit)
