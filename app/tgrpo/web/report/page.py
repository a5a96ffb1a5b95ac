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
    failures = sorted({name for m in steps.values() for name in m if name.startswith("format/")} - {"format/ok"})
    held_out = folder / "held-out.json"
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
        "held_out": orjson.loads(held_out.read_bytes()) if held_out.is_file() else None,
        "charts": _charts(steps, run.validated, failures, config.tools.extra_names),
        "stages": [
            (label, duration(total), total / sum(seconds.values())) for label, total in seconds.items() if total
        ],
        "spend": [(name, usage, cost_of(name, usage, config.prices)) for name, usage in sorted(spend.items())],
        "formats": [(name[7:], statistics.fmean(m.get(name, 0) for m in steps.values())) for name in failures],
        "packed": packed_steps(journal, list(steps), wanted),
        "settings": shareable_settings(config),
    }


def _charts(steps: Steps, validated: Steps, failures: Sequence[str], tools: Sequence[str]) -> list[Chart]:
    rates = {WIN_RATE: "all questions", f"{WIN_RATE}_both_answered": "both answered"}
    terms = {f"reward/{term}": term for term in _TERMS if any(m.get(f"reward/{term}") for m in steps.values())}
    shares = {"reward/has_answer": "answered", "reward/degenerate_group_rate": "groups without signal"}
    calls = {"rollout/search_calls": "searches", "rollout/browse_calls": "pages"}
    curves = {  # each chart's note, and the label of each of its metrics
        "Validation win rate": ("Against the starting weights, in both orders, with 95% intervals.", rates),
        "Reward": (
            "A tournament's mean is about constant, so it cannot show progress.",
            {"reward/mean": "total"} | terms,
        ),
        "Answers and signal": ("Shares of rollouts, and of groups whose rewards were all equal.", shares),
        "Answer length": ("Characters, of answers that are not blank.", {"rollout/answer_chars": "length"}),
        "Tool calls": ("For each rollout.", calls | {f"tools/{name}_calls": name for name in tools}),
        "Format failures": ("Share of rollouts, by the first rule broken.", {name: name[7:] for name in failures}),
        "Loss": ("Advantages sum to zero, so it stays near 0.", {"train/loss": "loss"}),
        "Gradient norm": ("Before clipping.", {"train/grad_norm": "norm"}),
        "Entropy": ("Nats a sampled token. Near 0, exploration has ended.", {"train/entropy": "entropy"}),
        "Sampler against trainer": (
            "The mean gap between their logprobs. It should be near 0 unless steps overlap.",
            {"train/logprob_gap": "gap"},
        ),
        "Evolving rubrics": (
            "Over each step's questions.",
            {f"rubrics/{name}": name for name in ("added", "kept", "retired")},
        ),
    }
    steps = {step: dict.fromkeys(failures, 0.0) | dict(metrics) for step, metrics in steps.items()}
    charts = (
        line_chart(title, note, validated if WIN_RATE in series else steps, series, share=series in (rates, shares))
        for title, (note, series) in curves.items()
    )
    return [chart for chart in charts if chart]
