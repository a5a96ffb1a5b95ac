"""Scores of different judges give no conclusion."""

import json
from pathlib import Path

import pytest

from tests.harness import write_jsonl
from tgrpo.api.compare import compare_evaluations
from tgrpo.evaluation.benchmarks.deep_research.race import DIMENSIONS, OVERALL

pytestmark = pytest.mark.anyio


def evaluation(name, score, **summary):
    rows = [{"id": n, "query": f"Why {n}?", "answer": "So.", "accuracy": score, "f1": score} for n in range(12)]
    write_jsonl(f"{name}/results.jsonl", rows)
    facts = {"benchmark": "qa", "intervals": {"accuracy": {}, "f1": {}}, "judge": "one", "judge_digest": "0" * 16}
    Path(name, "summary.json").write_text(json.dumps(facts | summary))
    return Path(name)


def race(name, score, folder="one", summary=None, **row):
    scores = dict.fromkeys((*DIMENSIONS, OVERALL), score)
    write_jsonl(f"{name}/articles.jsonl", [{"id": n, "article": f"Report {n}"} for n in range(12)])
    rows = [{"id": n, "prompt": f"Task {n}", "scored_on": "a"} | scores | row for n in range(12)]
    file = write_jsonl(f"{name}/race/{folder}/race-results.jsonl", rows)
    file.with_name("race-summary.json").write_text(json.dumps({"prompts": {"en": "built-in"}} | (summary or {})))
    return Path(name)


@pytest.mark.parametrize("other", [{"judge": "two"}, {"judge_digest": "0" * 15 + "1"}, {"judge": None}])
async def test_only_metrics_by_rule_are_compared(other):
    found, said = await compare_evaluations(evaluation("a", 0.25), evaluation("b", 0.75, **other))
    assert (list(found.differences), found.not_compared) == (["f1"], ("accuracy",))
    assert "B scores higher than A in f1" in said
    assert "no conclusion is drawn from accuracy" in said


@pytest.mark.parametrize(
    "other",
    [
        {"folder": "two"},
        {"judge": "two"},
        {"scored_on": "b"},
        {"summary": {"cleaned": True}},
        {"summary": {"prompts": {"en": "the authors'"}}},
    ],
)
async def test_the_recipes_folders_under_two_judges(other):
    found, said = await compare_evaluations(race("a", 0.25), race("b", 0.75, **other))
    assert (found.differences, "higher" in said, "The judges differ" in said) == ({}, False, True)


async def test_one_judge_gives_a_conclusion():
    for make, metric in ((evaluation, "accuracy"), (race, OVERALL)):
        found, said = await compare_evaluations(make(f"{metric}-a", 0.25), make(f"{metric}-b", 0.75))
        assert (found.not_compared, said.startswith(f"B scores higher than A in {metric}")) == ((), True)
