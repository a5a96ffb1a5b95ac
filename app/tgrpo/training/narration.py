"""What a training command says as steps commit, and when it ends."""

from collections.abc import Mapping

import structlog

from tgrpo.cli.console import errors, plain
from tgrpo.cli.display import cost_line, spend_table
from tgrpo.runs import outputs
from tgrpo.runs.checkpoints import checkpoint_name
from tgrpo.runs.run import Run, stored_validations
from tgrpo.runs.spend import total_cost
from tgrpo.runs.validations import WIN_RATE, describe
from tgrpo.text import duration

log = structlog.get_logger()
HARD_FALLBACK = "The judge gave no probabilities, so strengths were fitted to its hard verdicts (Bradley-Terry)."


def log_step(step: int, metrics: Mapping[str, float]) -> None:
    if WIN_RATE in metrics:
        log.info(f"step {step} validated", win_rate=describe(metrics))
        return
    log.info(
        f"step {step} committed",
        reward=f"{metrics['reward/mean']:.2f}",
        format=f"{metrics['reward/format']:.2f}",
        answered=f"{metrics['reward/has_answer']:.2f}",
        trained=int(metrics["train/examples"]),
        time=duration(metrics["time/step_seconds"]),
    )
    if metrics["reward/hard_fallback_groups"]:
        log.warning(HARD_FALLBACK)
    if not metrics["train/examples"]:
        cause = "no judged group had unequal rewards" if metrics["reward/has_answer"] else "no rollout gave an answer"
        log.warning(f"step {step} made no update: {cause}")


def summarise(run: Run, seconds: float) -> None:
    if not (spend := run.journal.spend()) or not run.commits:
        return
    config, saved = run.config, [commit.step for commit in run.commits.values() if commit.checkpoint]
    done = f"{run.last.step} of {max(config.run.max_steps, run.last.step)} steps done"
    errors.print(plain(f"\n{config.run.name}: {done}; this command took {duration(seconds)}.", "bold"))
    errors.print(spend_table(spend))
    if (cost := total_cost(spend, config.prices)) is not None:
        errors.print(plain(cost_line(cost, config.prices.currency)))
    errors.print(plain(f"Metrics: {run.folder.path / outputs.TRAIN}"))
    if saved:
        errors.print(plain(f"Latest checkpoint: {run.folder.path / checkpoint_name(saved[-1])}"))
    validations = stored_validations(run.journal)
    if (best := validations.best) is not None:
        wins = validations.steps[best]
        doubt = "" if wins[f"{WIN_RATE}_low"] > 0.5 else "; that shows no gain"
        errors.print(plain(f"Best checkpoint: step {best}, which wins {describe(wins)} against the start{doubt}."))
