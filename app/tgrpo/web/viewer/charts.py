"""Which metrics are drawn together, and what a reader should know of each chart."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from tgrpo.training.validations import WIN_RATE

_NOT_TERMS = ("mean", "has_answer", "degenerate_group_rate", "steps_without_signal")


class Chart(NamedTuple):
    """When runs are compared, each is drawn with the first metric of the series."""

    title: str
    note: str
    series: Mapping[str, str]  # each metric's label
    is_share: bool = False


def charts_for(metrics: Collection[str]) -> list[Chart]:
    """Takes the names of the metrics that are not always 0."""

    def under(prefix: str, suffix: str = "") -> dict[str, str]:
        names = sorted(name for name in metrics if name.startswith(prefix) and name.endswith(suffix))
        return {name: name.removeprefix(prefix).removesuffix(suffix) for name in names}

    terms = {
        name: term for name, term in under("reward/").items() if term not in _NOT_TERMS and not term.endswith("_groups")
    }
    failures = {name: rule.replace("_", " ") for name, rule in under("format/").items() if rule != "ok"}
    calls = {"rollout/tool_calls": "all", "rollout/search_calls": "searches", "rollout/browse_calls": "pages"}
    rates = {WIN_RATE: "all questions", f"{WIN_RATE}_both_answered": "both answered"}
    charts = (
        Chart("Validation win rate", "Against the run's starting weights, with 95% intervals.", rates, is_share=True),
        Chart(
            "Reward",
            "A tournament ranks within a group, so its mean is no measure of progress.",
            {"reward/mean": "total"} | terms,
        ),
        Chart(
            "Supported claims",
            "The share that the agent's own results support.",
            {"support/supported_claims": "supported"},
            is_share=True,
        ),
        Chart(
            "Valid format",
            "Share of rollouts, and of those that broke each rule first.",
            {"format/ok": "valid"} | failures,
            is_share=True,
        ),
        Chart(
            "Answered", "Share of rollouts whose answer is not blank.", {"reward/has_answer": "answered"}, is_share=True
        ),
        Chart(
            "Groups without signal",
            "Share of groups whose rewards were all equal.",
            {"reward/degenerate_group_rate": "no signal"},
            is_share=True,
        ),
        Chart("Answer length", "Characters, of answers that are not blank.", {"rollout/answer_chars": "length"}),
        Chart("Tool calls", "For each rollout.", calls | under("tools/", "_calls")),
        Chart("Entropy", "Nats a sampled token. Near 0, exploration has ended.", {"train/entropy": "entropy"}),
        Chart("Loss", "Advantages sum to zero, so it stays near 0.", {"train/loss": "loss"}),
        Chart("Gradient norm", "Before clipping.", {"train/grad_norm": "norm"}),
        Chart(
            "Sampler against trainer",
            "The gap between their logprobs. It should be near 0 unless steps overlap.",
            {"train/logprob_gap": "gap"},
        ),
        Chart("Evolving rubrics", "Over each step's questions.", under("rubrics/")),
        Chart(
            "Time a step",
            "Seconds.",
            {"time/step_seconds": "whole"} | {f"time/{name}_seconds": name for name in ("rollout", "reward", "update")},
        ),
        Chart("Cost", "As billed so far: with validation, and less what the cache saved.", {"spend/cost": "cost"}),
        Chart("Judge calls", "In all, up to each step.", {"spend/judge_calls": "calls"}),
    )
    drawn = (chart._replace(series={k: v for k, v in chart.series.items() if k in metrics}) for chart in charts)
    return [chart for chart in drawn if chart.series]
