"""An evaluation's summary.json: what was measured, each mean with its interval, and what is not in the means."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tgrpo.core.intervals import score_interval
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import PriceSettings
from tgrpo.evaluation.base import EVALUATIONS, Benchmark, ScoreRow
from tgrpo.evaluation.results import stored_object
from tgrpo.runtime.accounts import account_of, added

SUMMARY, RESULTS = "summary.json", "results.jsonl"
_COUNTED = ("scored", "checked", "blank")  # the states of the rows that are in the means; "checked" is FACT's word


def spend_in_row(spend: Mapping[str, Usage], prices: PriceSettings) -> ScoreRow:
    """Returns what one question took, whichever command paid for it."""
    services = {name: usage.model_dump(exclude_defaults=True) for name, usage in spend.items()}
    costs = account_of(spend, prices).model_dump(include={"cost", "cost_without_cache"}, exclude_none=True)
    return {"spend": {"services": services, **costs}} if spend else {}


def _spend_of(rows: Sequence[ScoreRow], prices: PriceSettings) -> dict[str, Any]:
    """Rows of earlier releases do not say what they took, and are not counted."""
    known = [row["spend"]["services"] for row in rows if "spend" in row]
    account = account_of(added((name, Usage(**usage)) for row in known for name, usage in row.items()), prices)
    each = None if account.cost_without_cache is None else account.cost_without_cache / len(known)
    return account.model_dump() | {"questions": len(known), "cost_per_question": each, "currency": prices.currency}


def summary_of(
    benchmark: Benchmark[Any], rows: Sequence[ScoreRow], facts: Mapping[str, Any], prices: PriceSettings
) -> dict[str, Any]:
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
        "spend": _spend_of(rows, prices),
        **benchmark.summarise([row for row in rows if row["status"] != "unscored"]),
    }


def read_summary(folder: Path) -> dict[str, Any]:
    """Returns the summary that `tgrpo eval run` left in a folder, or an empty one."""
    summary = stored_object(folder / SUMMARY)
    return summary if {"benchmark", "intervals"} <= summary.keys() else {}


def summaries_under(output_dir: Path, may_read: Callable[[Path], bool]) -> dict[Path, dict[str, Any]]:
    folders = (file.parent for file in sorted((output_dir / EVALUATIONS).glob(f"*/*/{SUMMARY}")) if may_read(file))
    return {folder: summary for folder in folders if (summary := read_summary(folder))}
