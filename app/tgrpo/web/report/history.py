"""What every report shows of a run: its steps, its validations, and the evaluations of its checkpoints."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.core.records import Commit
from tgrpo.core.text import duration
from tgrpo.evaluation.summary import summaries_under
from tgrpo.runtime.journal import Journal
from tgrpo.runtime.spend import left_out, total_cost
from tgrpo.session.folders import state_of
from tgrpo.training.commits import commits_in
from tgrpo.training.run import Experiment, read_experiment, read_validated_answers, read_validations
from tgrpo.training.validations import WIN_RATE, ValidatedAnswers, Validations, describe
from tgrpo.web.report.charts import Steps


@dataclass(frozen=True)
class History:
    """A run so far."""

    experiment: Experiment
    state: str
    steps: Steps
    validations: Validations
    validated: Steps  # from the start, whose win rate against itself is a half
    answers: ValidatedAnswers
    evaluations: dict[Path, dict[str, Any]]  # summaries, by folder
    cost: float | None
    left_out: str  # of the cost

    @property
    def done(self) -> int:
        return max(self.steps, default=0)

    @property
    def step_time(self) -> str:
        return duration(statistics.fmean(m["time/step_seconds"] for m in self.steps.values())) if self.steps else "–"

    @property
    def best_rate(self) -> str:
        if (best := self.validations.best) is not None:
            return describe(self.validations.steps[best])
        return "not yet" if self.experiment.config.validation.path else "off"

    @property
    def priced(self) -> str:
        currency = self.experiment.config.prices.currency
        return "not priced" if self.cost is None else f"{self.cost:,.2f} {currency}{self.left_out}"


def read_history(folder: Path, journal: Journal) -> History:
    experiment, commits, validations = read_experiment(journal), commits_in(journal), read_validations(journal)
    steps, config = {commit.step: commit.metrics for commit in commits[1:]}, experiment.config
    return History(
        experiment=experiment,
        state=state_of(folder, max(steps, default=0), config.run.max_steps),
        steps=steps,
        validations=validations,
        validated={commits[0].step: {WIN_RATE: 0.5}} | dict(sorted(validations.steps.items()))
        if validations.steps
        else {},
        answers=read_validated_answers(journal),
        evaluations=_evaluations_of(config.run.name, commits, folder.parent),
        cost=total_cost(journal.spend(), config.prices),
        left_out=left_out(journal.spend(), config),
    )


def _evaluations_of(name: str, commits: Sequence[Commit], output_dir: Path) -> dict[Path, dict[str, Any]]:
    """An earlier run may have had the same name, so the weights must be this one's too."""
    own = {(name, commit.step, Path(commit.weights.sampler_path or "base").name) for commit in commits}
    places = {place.resolve(): place for place in (output_dir, Path("outputs"))}.values()
    found = [
        (folder, summary)
        for place in places
        for folder, summary in summaries_under(place).items()
        if (summary.get("run"), summary.get("step"), Path(str(summary.get("weights"))).name) in own
    ]
    return dict(sorted(found, key=lambda pair: (pair[1]["benchmark"], pair[1]["step"])))
