"""Putting the report together from a run's journal."""

import asyncio
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import orjson

from tgrpo.core.errors import InputError
from tgrpo.core.settings.secrets import shareable_settings
from tgrpo.core.text import duration
from tgrpo.rewards.audits.audit import audit_rows
from tgrpo.runtime.journal import Journal
from tgrpo.runtime.spend import cost_of
from tgrpo.session.folders import reading_journal
from tgrpo.training.run_audit import audit_of, paid_studies
from tgrpo.training.validations import WIN_RATE
from tgrpo.web.report.charts import Chart, Steps, line_chart
from tgrpo.web.report.findings import MIN_STEPS, findings
from tgrpo.web.report.groups import packed_steps
from tgrpo.web.report.history import read_history
from tgrpo.web.report.rendering import write_page

_TERMS = (
    *("tournament", "format", "pointwise", "path", "evidence", "answer"),
    *("rubric", "citation", "search", "overlong", "exact_match", "f1"),
)
_STAGES = {
    "time/rollout_seconds": "Rollouts",
    "time/reward_seconds": "Judging, after the last rollout",
    "time/update_seconds": "Update",
}


def write_report(folder: Path, wanted: Sequence[int] = ()) -> Path:
    with reading_journal(folder) as journal:
        content = _content(folder, journal, wanted)
    return write_page("report.html", content, folder / "report.html")


def _content(folder: Path, journal: Journal, wanted: Sequence[int]) -> dict[str, Any]:
    run, spend = read_history(folder, journal), journal.spend()
    config, steps = run.experiment.config, run.steps
    if unknown := [step for step in wanted if step not in steps]:
        raise InputError(f"--step {unknown[0]}: {folder} has no such committed step.")
    audit = asyncio.run(audit_of(journal))
    seconds = {label: sum(metrics[name] for metrics in steps.values()) for name, label in _STAGES.items()}
    return {
        "run": run,
        "config": config,
        "findings": findings(list(steps.values()), run.validations),
        "answers": [
            (row.query, row.outcome, [("Before training", row.before), (f"Step {run.answers.step}", row.after)])
            for row in run.answers.rows
        ],
        "audit": audit,
        "audit_rows": audit_rows(audit),
        "studies": paid_studies(folder),
        "too_short_for_trends": len(steps) < MIN_STEPS,
        "held_out": _side_file(folder / "held-out.json"),
        "charts": _charts(steps, run.validated, config.tools.extra_names),
        "stages": [
            (label, duration(total), total / sum(seconds.values())) for label, total in seconds.items() if total
        ],
        "spend": [(name, usage, cost_of(name, usage, config.prices)) for name, usage in sorted(spend.items())],
        "formats": [
            (name[7:], statistics.fmean(m.get(name, 0) for m in steps.values())) for name in _format_names(steps)
        ],
        "packed": packed_steps(journal, list(steps), wanted),
        "settings": shareable_settings(config),
    }


def _side_file(path: Path) -> Any:
    return orjson.loads(path.read_bytes()) if path.is_file() else None


def _format_names(steps: Steps) -> list[str]:
    return sorted(
        {name for metrics in steps.values() for name in metrics if name.startswith("format/")} - {"format/ok"}
    )


def _charts(steps: Steps, validated: Steps, tools: Sequence[str]) -> list[Chart]:
    failures = {name: name[7:] for name in _format_names(steps)}
    charts = [
        line_chart(
            "Validation win rate",
            "Against the starting weights, in both orders, with 95% intervals.",
            validated,
            {WIN_RATE: "all questions", f"{WIN_RATE}_both_answered": "both answered"},
            share=True,
        ),
        line_chart(
            "Reward",
            "A tournament's mean is about constant, so it cannot show progress.",
            steps,
            {"reward/mean": "total"}
            | {f"reward/{term}": term for term in _TERMS if any(m.get(f"reward/{term}") for m in steps.values())},
        ),
        line_chart(
            "Answers and signal",
            "Shares of rollouts, and of groups whose rewards were all equal.",
            steps,
            {"reward/has_answer": "answered", "reward/degenerate_group_rate": "groups without signal"},
            share=True,
        ),
        line_chart(
            "Answer length", "Characters, of answers that are not blank.", steps, {"rollout/answer_chars": "length"}
        ),
        line_chart(
            "Tool calls",
            "For each rollout.",
            steps,
            {"rollout/search_calls": "searches", "rollout/browse_calls": "pages"}
            | {f"tools/{name}_calls": name for name in tools},
        ),
        line_chart(
            "Format failures",
            "Share of rollouts, by the first rule broken.",
            {step: dict.fromkeys(failures, 0.0) | dict(metrics) for step, metrics in steps.items()},
            failures,
        ),
        line_chart("Loss", "Advantages sum to zero, so it stays near 0.", steps, {"train/loss": "loss"}),
        line_chart("Gradient norm", "Before clipping.", steps, {"train/grad_norm": "norm"}),
        line_chart(
            "Entropy", "Nats a sampled token. Near 0, exploration has ended.", steps, {"train/entropy": "entropy"}
        ),
        line_chart(
            "Sampler against trainer",
            "The mean gap between their logprobs. It should be near 0 unless steps overlap.",
            steps,
            {"train/logprob_gap": "gap"},
        ),
        line_chart(
            "Evolving rubrics",
            "Over each step's questions.",
            steps,
            {f"rubrics/{name}": name for name in ("added", "kept", "retired")},
        ),
    ]
    return [chart for chart in charts if chart]
