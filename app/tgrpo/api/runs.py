"""A finished or running run, opened by a command that evaluates it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tgrpo.api.configuring import evaluation_layer, inherited
from tgrpo.api.policy import Subject
from tgrpo.errors import InputError
from tgrpo.records import Commit
from tgrpo.runs.checkpoints import locate
from tgrpo.runs.folder import JOURNAL
from tgrpo.runs.journal import Journal
from tgrpo.runs.run import Experiment, stored_experiment
from tgrpo.settings.config import flatten
from tgrpo.settings.environment import Environment
from tgrpo.settings.loading import Layer, build_config, set_layer


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    experiment: Experiment
    commits: list[Commit]

    def subject(
        self, commit: Commit, environment: Environment, assignments: Sequence[str] | None, judge: str = ""
    ) -> Subject:
        """`judge` is BACKEND:MODEL, or empty for the run's own."""
        layers = [Layer(str(self.folder), inherited(flatten(self.experiment.config.model_dump()))), evaluation_layer()]
        if judge:
            backend, colon, model = judge.partition(":")
            if not colon:
                raise InputError(f"--judge {judge}: write BACKEND:MODEL, such as openai:gpt-4.1-mini.")
            layers.append(
                Layer("--judge", {"judge.backend": backend, "judge.model": model, "judge.max_input_tokens": None})
            )
        config = build_config([*layers, set_layer(assignments or [])], environment)
        return Subject(config, locate(commit.weights, self.folder), self.experiment.system_prompt)


def open_stored(folder: Path) -> StoredRun:
    with closing(Journal(folder / JOURNAL, read_only=True)) as journal:
        run = StoredRun(folder, stored_experiment(journal), journal.commits())
    if len(run.commits) < 2:
        raise InputError(f"{folder} has no committed step yet.")
    return run
