"""An evaluation's summary.json: what was measured, each mean with its interval, and what is not in the means."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tgrpo.core.intervals import score_interval
from tgrpo.evaluation.base import EVALUATIONS, Benchmark, ScoreRow
from tgrpo.evaluation.results import stored_object

SUMMARY, RESULTS = "summary.json", "results.jsonl"
_COUNTED = ("scored", "checked", "blank")  # the states of the rows that are in the means; "checked" is FACT's word


def summary_of(benchmark: Benchmark[Any], rows: Sequence[ScoreRow], facts: Mapping[str, Any]) -> dict[str, Any]:
    """`facts` say what was evaluated, and by which judge."""
    states, intervals = Counter(row["status"] for row in rows), {}
    for name in benchmark.metrics:
        if values := [row[name] for row in rows if row["status"] in _COUNTED and row.get(name) is not None]:
            bounds = score_interval(values).model_dump()
            if benchmark.clips_means:
                bounds = {side: min(max(value, 0.0), 1.0) for side, value in bounds.items()}
            intervals[name] = bounds | {"questions": len(values)}
    return {
        "format_version": 1,
        **facts,
        "questions": len(rows),
        "scored": states["scored"] + states["checked"],
        "blank": states["blank"],
        "failed": states["missing"],
        "unscored": states["unscored"],
        **{name: intervals[name]["mean"] if name in intervals else None for name in benchmark.metrics},
        "intervals": intervals,
        **benchmark.summarise([row for row in rows if row["status"] != "unscored"]),
    }


def read_summary(folder: Path) -> dict[str, Any]:
    """Returns the summary that `tgrpo eval run` left in a folder, or an empty one."""
    summary = stored_object(folder / SUMMARY)
    return summary if {"benchmark", "intervals"} <= summary.keys() else {}


def summaries_under(output_dir: Path, may_read: Callable[[Path], bool]) -> dict[Path, dict[str, Any]]:
    folders = (file.parent for file in sorted((output_dir / EVALUATIONS).glob(f"*/*/{SUMMARY}")) if may_read(file))
    return {folder: summary for folder in folders if (summary := read_summary(folder))}
