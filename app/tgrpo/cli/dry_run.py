"""`tgrpo train --dry-run`"""

from contextlib import closing

import orjson

from tgrpo.api.session import KEYLESS_HINT, missing_here
from tgrpo.api.train import Plan
from tgrpo.cli.console import output, plain
from tgrpo.cli.display import cost_line, spend_table
from tgrpo.jobs.kinds import training_kinds
from tgrpo.runs.estimate import estimate
from tgrpo.runs.folder import JOURNAL
from tgrpo.runs.journal import Journal
from tgrpo.runs.run import recorded_experiment
from tgrpo.runs.spend import total_cost
from tgrpo.settings.config import flatten
from tgrpo.text import duration


def show_plan(plan: Plan) -> None:
    def say(line: str = "", style: str = "") -> None:
        output.print(plain(line, style), soft_wrap=True)

    config, recorded, done = plan.inputs.config, None, plan.checkpoint.start.step if plan.checkpoint else 0
    for key, value in flatten(config.model_dump()).items():
        say(f"# {key} is not set" if value is None else f"{key} = {orjson.dumps(value).decode()}")
    missing = missing_here(plan.environment, config, training_kinds(config))
    if (plan.folder / JOURNAL).is_file():
        with closing(Journal(plan.folder / JOURNAL, read_only=True)) as journal:
            recorded = recorded_experiment(journal, config)
            done = max((commit.step for commit in journal.commits()), default=done) if recorded else done
    experiment = plan.experiment(recorded)
    steps = max(config.run.max_steps - done, 0)
    forecast = estimate(config, steps, plan.environment.rate_limits())

    say(f"\nRun folder: {plan.folder} ({done} steps done, {steps} to go)", "bold")
    skipped = len(experiment.overlong)
    say(f"Questions: {len(plan.inputs.questions) - skipped:,} ({skipped} more are too long and are left out)")
    say(f"System prompt: {experiment.prompt_source}")
    say(f"To do: {forecast.rollouts:,} rollouts and at most {forecast.matches:,} matches")
    if forecast.seconds is not None:
        say("\nA rough forecast, at the sizes and speeds of the recipe's published run:")
        if config.reward.method == "rubric" or config.rubrics.evolve or config.optimizer.kl_coefficient:
            say("It leaves out the calls for citation checks, evolving rubrics and the KL penalty.")
        output.print(spend_table(forecast.spend))
        say(cost_line(total_cost(forecast.spend, config.prices), config.prices.currency))
        say(f"Time: about {duration(forecast.seconds)}")
    for warning in [*forecast.warnings, *missing]:
        say(f"Warning: {warning}", "yellow")
    if missing:
        say(KEYLESS_HINT)
