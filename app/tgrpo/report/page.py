"""Putting the report together from a run's journal."""

import asyncio
import base64
import hashlib
import statistics
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
import orjson

from tgrpo.errors import InputError
from tgrpo.files import write_atomically
from tgrpo.judging.audit import audit_rows
from tgrpo.judging.run_audit import audit_of, paid_studies
from tgrpo.report.charts import Chart, Steps, line_chart
from tgrpo.report.findings import MIN_STEPS, findings
from tgrpo.report.groups import packed_steps
from tgrpo.runs.folder import JOURNAL, state_of, writing_to
from tgrpo.runs.journal import Journal
from tgrpo.runs.run import read_experiment, read_validations
from tgrpo.runs.spend import cost_of, total_cost
from tgrpo.runs.validations import WIN_RATE, Validations, describe
from tgrpo.settings.config import flatten
from tgrpo.text import duration

_HERE = Path(__file__).parent
_STAGES = {
    "time/rollout_seconds": "Rollouts",
    "time/reward_seconds": "Judging, after the last rollout",
    "time/update_seconds": "Update",
}


def write_report(folder: Path, wanted: Sequence[int] = ()) -> Path:
    with closing(Journal(folder / JOURNAL, read_only=True)) as journal:
        page = _render(_content(folder, journal, wanted))
    with writing_to(folder):
        write_atomically(folder / "report.html", page.encode())
    return folder / "report.html"


def _content(folder: Path, journal: Journal, wanted: Sequence[int]) -> dict[str, Any]:
    experiment, commits, spend = read_experiment(journal), journal.commits(), journal.spend()
    config, validations = experiment.config, read_validations(journal)
    steps = {commit.step: commit.metrics for commit in commits[1:]}
    if unknown := [step for step in wanted if step not in steps]:
        raise InputError(f"--step {unknown[0]}: {folder} has no such committed step.")
    audit = asyncio.run(audit_of(journal))
    done, best = max(steps, default=0), validations.best
    seconds = {label: sum(metrics[name] for metrics in steps.values()) for name, label in _STAGES.items()}
    return {
        "config": config,
        "state": state_of(folder, done, config.run.max_steps),
        "written": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "done": done,
        "steps": steps,
        "step_time": duration(statistics.fmean(m["time/step_seconds"] for m in steps.values())) if steps else None,
        "best": None if best is None else {"step": best, "rate": describe(validations.steps[best])},
        "findings": findings(list(steps.values()), validations),
        "audit": audit,
        "audit_rows": audit_rows(audit),
        "studies": paid_studies(folder),
        "too_short_for_trends": len(steps) < MIN_STEPS,
        "held_out": _side_file(folder / "held-out.json"),
        "charts": _charts(steps, validations, commits[0].step if commits else 0, config.tools.extra_names),
        "stages": [
            (label, duration(total), total / sum(seconds.values())) for label, total in seconds.items() if total
        ],
        "spend": [(name, usage, cost_of(name, usage, config.prices)) for name, usage in sorted(spend.items())],
        "cost": total_cost(spend, config.prices),
        "formats": [
            (name[7:], statistics.fmean(m.get(name, 0) for m in steps.values())) for name in _format_names(steps)
        ],
        "packed": packed_steps(journal, list(steps), wanted),
        "settings": flatten(config.model_dump()),
        "experiment": experiment,
    }


def _side_file(path: Path) -> Any:
    return orjson.loads(path.read_bytes()) if path.is_file() else None


def _format_names(steps: Steps) -> list[str]:
    return sorted(
        {name for metrics in steps.values() for name in metrics if name.startswith("format/")} - {"format/ok"}
    )


def _charts(steps: Steps, validations: Validations, start: int, tools: Sequence[str]) -> list[Chart]:
    validated = {start: {WIN_RATE: 0.5}} | dict(sorted(validations.steps.items())) if validations.steps else {}
    failures = {name: name[7:] for name in _format_names(steps)}
    terms = (
        "tournament",
        "format",
        "pointwise",
        "path",
        "evidence",
        "answer",
        "rubric",
        "citation",
        "search",
        "overlong",
        "exact_match",
        "f1",
    )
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
            | {f"reward/{term}": term for term in terms if any(m.get(f"reward/{term}") for m in steps.values())},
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


def _render(content: dict[str, Any]) -> str:
    """Returns the page.

    The page's policy lets one script run, by its hash, and nothing load: even a slip in escaping stays text.
    """
    script, style = ((_HERE / name).read_text(encoding="utf-8") for name in ("report.js", "report.css"))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return templates.get_template("report.html").render(content, script=script, script_hash=script_hash, style=style)
