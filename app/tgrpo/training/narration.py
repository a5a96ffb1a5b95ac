"""What a training run logs as its steps commit."""

from collections.abc import Mapping

from tgrpo.core.log import log
from tgrpo.core.text import duration
from tgrpo.training.learning import NEARLY_ALL, STREAK, why_nothing_is_learned
from tgrpo.training.run import Run
from tgrpo.training.validations import WIN_RATE, describe

HARD_FALLBACK = "The judge gave no probabilities, so strengths were fitted to its hard verdicts (Bradley-Terry)."


_LARGE_GAP = 0.1  # between two engines in bfloat16, a few hundredths is usual


def _gap_is_large(metrics: Mapping[str, float]) -> bool:
    return metrics.get("train/logprob_gap", 0) > _LARGE_GAP and not metrics["train/lag"]


def log_step(run: Run, step: int, metrics: Mapping[str, float]) -> None:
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
    if _gap_is_large(metrics) and not _gap_is_large(run.commits[step - 1].metrics):
        log.warning(
            f"The trainer's logprobs differ from the sampler's by {metrics['train/logprob_gap']:.2f} a token, although "
            "both have the same weights. Check that they use the same model and precision, and a temperature of 1."
        )
    if (cut := metrics["rollout/finish_max_response_tokens"]) >= NEARLY_ALL:
        log.warning(
            f"{cut:.0%} of the replies in step {step} were cut off, so they are not well formed. "
            "In a new run, raise rollout.max_response_tokens, rollout.max_turn_tokens or rollout.max_total_tokens."
        )
    if metrics.get(STREAK) == 1:
        cause = why_nothing_is_learned(*run.played(step))
        log.warning(f"Nothing is being learned in step {step}: {cause} `tgrpo doctor` shows a rollout and a match.")
    if not metrics["train/examples"]:
        cause = "no judged group had unequal rewards" if metrics["reward/has_answer"] else "no rollout gave an answer"
        log.warning(f"step {step} made no update: {cause}")
