"""Signs of collapse and of reward hacking in a run's metrics."""

import statistics
from collections.abc import Mapping, Sequence

from tgrpo.training.validations import WIN_RATE, Validations, describe

MIN_STEPS = 4
SUPPORTED = "support/supported_claims"
_REWARDS = ("reward/mean", "reward/pointwise", "reward/rubric")  # a tournament's own mean cannot rise


def findings(steps: Sequence[Mapping[str, float]], validations: Validations) -> dict[str, str]:
    """Returns the warnings that a run deserves, by title. Trends compare its first quarter with its last."""
    if not steps:
        return {}
    window = max(len(steps) // 4, min(2, len(steps)))

    def ends(name: str, steps: Sequence[Mapping[str, float]] = steps) -> tuple[float, float]:
        early, late = (
            statistics.fmean(step.get(name, 0) for step in part) for part in (steps[:window], steps[-window:])
        )
        return (early if len(steps) >= MIN_STEPS else late), late

    found = {}
    early, late = ends("rollout/answer_chars")
    if late > 1.5 * early > 0:
        found["Answers are growing"] = (
            f"From {early:,.0f} to {late:,.0f} characters. Check that the judge is not simply rewarding length."
        )
    elif late < 0.5 * early:
        found["Answers are shrinking"] = f"From {early:,.0f} to {late:,.0f} characters."
    supported = [step for step in steps if SUPPORTED in step]
    early, late = ends(SUPPORTED, supported) if supported else (0, 0)
    wins = [validations.steps[step][WIN_RATE] for step in sorted(validations.steps)]
    has_risen = any(before < after for before, after in map(ends, _REWARDS)) or (wins and wins[-1] > 0.5)
    if late < early - 0.1 and has_risen:
        found["Claims are losing their support"] = (
            f"The share that tool results support fell from {early:.0%} to {late:.0%} while the reward rose. "
            "The policy may be learning to invent: read unsupported_claims in judge.jsonl, and raise "
            "reward.support_weight."
        )
    early, late = ends("rollout/search_calls")
    if late < 0.5 * early:
        found["Searches are vanishing"] = (
            f"From {early:.1f} to {late:.1f} a rollout. The policy may be learning to answer without evidence."
        )
    if (late := ends("reward/degenerate_group_rate")[1]) >= 0.5:
        found["Groups are without signal"] = (
            f"In {late:.0%} of recent groups every rollout got the same reward, so they taught nothing."
        )
    early, late = ends("format/ok")
    if late < early - 0.2:
        found["The format is collapsing"] = f"Valid in {early:.0%} of early rollouts and {late:.0%} of recent ones."
    early, late = ends("reward/has_answer")
    if late > early + 0.2:
        found["The policy answers more often"] = (
            f"From {early:.0%} to {late:.0%}. That raises reward and benchmark scores without any answer being better."
        )
    if (late := ends("tools/error_rate")[1]) >= 0.3:
        found["Many tool calls fail"] = f"{late:.0%} of recent calls led to a dead page or were malformed."
    if skipped := sum(step.get("reward/skipped_groups", 0) for step in steps):
        found["Groups were skipped"] = f"{skipped:.0f} groups could not be judged, and were not trained on."
    if validations.steps and (latest := validations.steps[max(validations.steps)])[f"{WIN_RATE}_high"] < 0.5:
        found["The policy is worse than at the start"] = f"Its win rate on held-out questions is {describe(latest)}."
    return found
