"""One page for several runs: their curves on shared axes, and the settings in which they differ."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.settings.secrets import shareable_settings
from tgrpo.evaluation.results import folder_name
from tgrpo.session.folders import reading_journal
from tgrpo.training.validations import WIN_RATE
from tgrpo.web.report.charts import COLOURS, Chart, line_chart
from tgrpo.web.report.history import History, read_history
from tgrpo.web.report.rendering import write_page

_CURVES = {
    WIN_RATE: (
        "Validation win rate",
        "Each against its own starting weights and under its own judge, with 95% intervals.",
    ),
    "reward/mean": ("Reward", "A tournament's mean is about constant, so it cannot show which run is better."),
    "format/ok": ("Valid format", "Share of rollouts."),
    "reward/has_answer": ("Answered", "Share of rollouts."),
    "reward/degenerate_group_rate": ("Groups without signal", "Share of groups whose rewards were all equal."),
    "rollout/answer_chars": ("Answer length", "Characters, of answers that are not blank."),
    "rollout/search_calls": ("Searches", "For each rollout."),
    "train/entropy": ("Entropy", "Nats a sampled token."),
    "train/grad_norm": ("Gradient norm", "Before clipping."),
    "spend/judge_calls": ("Judge calls", "In all, up to each step."),
    "spend/cost": ("Cost", "In all, up to each step."),
    "time/step_seconds": ("Time a step", "Seconds."),
}
_SHARES = (WIN_RATE, "format/ok", "reward/has_answer", "reward/degenerate_group_rate")


def write_overlay(folders: Sequence[Path]) -> Path:
    """Writes the page beside the first run, and returns its path."""
    folders = [folder.resolve() if folder.name in ("", "..") else folder for folder in folders]
    if len({folder.resolve() for folder in folders}) < len(folders) or len(folders) > len(COLOURS):
        raise InputError(f"To compare runs, name up to {len(COLOURS)} different ones.")
    names, runs = [folder.name for folder in folders], {}
    for folder in folders:
        with reading_journal(folder) as journal:
            runs[str(folder) if names.count(folder.name) > 1 else folder.name] = read_history(folder, journal)
    charts = [_overlaid(metric, title, note, runs) for metric, (title, note) in _CURVES.items()]
    content = {
        "runs": runs,
        "charts": [chart for chart in charts if chart],
        "differences": _differences(list(runs.values())),
        "evaluations": {folder: summary for run in runs.values() for folder, summary in run.evaluations.items()},
        "answers": _common_answers(runs),
    }
    return write_page("overlay.html", content, folders[0].parent / f"{folder_name('-vs-'.join(names))}.html")


def _overlaid(metric: str, title: str, note: str, runs: Mapping[str, History]) -> Chart | None:
    merged: dict[int, dict[str, float]] = {}
    for number, run in enumerate(runs.values()):
        for step, metrics in (run.validated if metric == WIN_RATE else run.steps).items():
            present = (ending for ending in ("", "_low", "_high") if metric + ending in metrics)
            merged.setdefault(step, {}).update({f"{number}{ending}": metrics[metric + ending] for ending in present})
    series = {str(number): name for number, name in enumerate(runs)}
    return line_chart(title, note, dict(sorted(merged.items())), series, share=metric in _SHARES, keeps_colours=True)


def _differences(runs: Sequence[History]) -> dict[str, list[Any]]:
    """Returns each run's value of every setting that differs. A file counts by its content too."""
    settings = [
        shareable_settings(experiment.config)
        | {f"{key} (digest of its content)": mark for key, mark in experiment.contents.items()}
        | {"system prompt": experiment.system_prompt, "resumed at step": experiment.resumed and experiment.resumed.step}
        for experiment in (run.experiment for run in runs)
    ]
    rows = {key: [each.get(key) for each in settings] for each in settings for key in each if key != "run.name"}
    return {key: values for key, values in rows.items() if any(value != values[0] for value in values)}


def _common_answers(runs: Mapping[str, History]) -> list[tuple[str, str, list[tuple[str, str]]]]:
    """Returns each validation question that all the runs answered, with their latest answers."""
    by_run = {
        f"{name}, step {run.answers.step}": {row.query: row.after for row in run.answers.rows}
        for name, run in runs.items()
    }
    common = [query for query in next(iter(by_run.values())) if all(query in each for each in by_run.values())]
    return [(query, "", [(label, each[query]) for label, each in by_run.items()]) for query in common]
