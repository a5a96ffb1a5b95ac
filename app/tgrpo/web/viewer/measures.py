"""What has been measured of a run on held-out questions: by evaluations, and by the demo."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tgrpo.evaluation.comparison import BY_RULE
from tgrpo.evaluation.variants import Measure
from tgrpo.web.viewer.answers import AnswerSet, evaluation_outcomes, key_of


def evaluation_measures(sets: Sequence[AnswerSet], first_step: int) -> Iterator[tuple[str, Measure]]:
    """Takes one run's evaluations. A metric's scores are those of the latest step that was evaluated."""
    found: dict[tuple[str, str, str], dict[int, dict[str, float]]] = {}
    for each in sorted(sets, key=lambda each: each.summary["questions"]):
        outcomes = evaluation_outcomes(each.folder) if each.folder else []
        for metric in each.summary["intervals"]:
            is_judged = metric not in BY_RULE and each.summary["judge"]
            judge, basis = (each.summary["judge"], each.summary["judge_digest"]) if is_judged else ("", "")
            if scores := {key_of(row): row.scores[metric] for row in outcomes if metric in row.scores}:
                found.setdefault((f"{each.summary['benchmark']}/{metric}", judge, basis), {})[each.step or 0] = scores
    for (name, judge, basis), by_step in found.items():
        if (last := max(by_step)) != first_step:
            curve = {step: statistics.fmean(scores.values()) for step, scores in sorted(by_step.items())}
            measure = Measure(by_step[last], curve, by_step.get(first_step, {}), basis, step=last)
            yield name + f" ({judge})" * bool(judge), measure


def demo_measures(held_out: Mapping[str, Any] | None, done: int) -> Iterator[tuple[str, Measure]]:
    """Takes held-out.json, which is out of date if the run has gone on since."""
    if not held_out or held_out["steps"] != done:
        return
    for name in ("exact", "recall"):
        if name in held_out["after"]:
            rows = {query: row[name] for query, row in held_out.get("by_question", {}).items() if name in row}
            before, after = ({"": held_out[moment][name]} for moment in ("before", "after"))
            yield f"held-out/{name}", Measure(rows or after, start=before)
