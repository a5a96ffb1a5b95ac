"""What a training run would do and cost, found without paying for anything."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.core.settings.config import flatten
from tgrpo.runtime.journal import JOURNAL
from tgrpo.runtime.spend import total_cost
from tgrpo.session.folders import reading_journal
from tgrpo.session.training_plan import Plan
from tgrpo.session.workers import KEYLESS_HINT, missing_here
from tgrpo.training.commits import commits_in
from tgrpo.training.estimate import Estimate, estimate
from tgrpo.training.jobs import training_kinds
from tgrpo.training.run import recorded_experiment
from tgrpo.training.validation import validation_set


@dataclass(frozen=True)
class Forecast:
    """What a dry run shows."""

    settings: dict[str, Any]  # by dotted key
    folder: Path
    steps_done: int
    steps_left: int
    questions: int
    too_long: int
    prompt_source: str
    estimate: Estimate
    is_partial: bool  # the estimate leaves out citation checks, evolving rubrics and the KL penalty
    cost: float | None
    currency: str
    warnings: list[str]


def forecast(plan: Plan) -> Forecast:
    config, environment = plan.inputs.config, plan.invocation.environment
    recorded, commits, done = None, [], plan.checkpoint.start.step if plan.checkpoint else 0
    if (plan.folder / JOURNAL).is_file():
        with reading_journal(plan.folder) as journal:
            recorded = recorded_experiment(journal, config)
            commits = commits_in(journal)
            done = max((commit.step for commit in commits), default=done) if recorded else done
    experiment, left = plan.experiment(recorded), max(config.run.max_steps - done, 0)
    validation_set(plan.inputs, experiment, commits if recorded else [])
    expected = estimate(config, left, environment.rate_limits())
    missing = missing_here(environment, config, training_kinds(config))
    return Forecast(
        settings=flatten(config.model_dump()),
        folder=plan.folder,
        steps_done=done,
        steps_left=left,
        questions=len(plan.inputs.questions) - len(experiment.overlong),
        too_long=len(experiment.overlong),
        prompt_source=experiment.prompt_source,
        estimate=expected,
        is_partial=bool(config.reward.method == "rubric" or config.rubrics.evolve or config.optimizer.kl_coefficient),
        cost=total_cost(expected.spend, config.prices),
        currency=config.prices.currency,
        warnings=[*expected.warnings, *missing, *([KEYLESS_HINT] if missing else [])],
    )
