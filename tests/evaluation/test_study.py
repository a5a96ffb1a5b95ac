"""Variants across seeds: the statistics on simulated runs, and the commands on real ones."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy
import pytest
from scipy.stats import ttest_ind

from tests.harness import read_jsonl, settings, train, write_jsonl
from tgrpo.core.records import Commit, Weights
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import Config, PriceSettings, flatten
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.loading import build_config, file_layer
from tgrpo.evaluation.seeds import gain_over_seeds, mean_over_seeds
from tgrpo.evaluation.study import study_of
from tgrpo.evaluation.variants import Measure, StudiedRun, variants_of
from tgrpo.runtime.accounts import account_of
from tgrpo.training.provenance import config_text
from tgrpo.training.studied import cost_measures, step_measures

TRIALS = 400


def simulated(rng, means, seeds=3, questions=40, by_seed=0.05, by_question=0.05):
    """Questions differ in difficulty, and by `by_question` in which variant they suit. Each run has its luck."""
    difficulty, runs = rng.normal(0, 0.3, questions), []
    for variant, mean in enumerate(means):
        suited = rng.normal(0, by_question, questions)
        for seed in range(seeds):
            scores = mean + difficulty + suited + rng.normal(0, by_seed) + rng.normal(0, 0.1, questions)
            measures = {"score": Measure(dict(zip(map(str, range(questions)), scores, strict=True)))}
            runs.append(StudiedRun(f"{variant}-{seed}", seed, {"method": variant}, measures))
    return runs


def share_claimed(means, **design):
    rng = numpy.random.default_rng(0)
    return numpy.mean(["beats" in str(study_of(simulated(rng, means, **design)).conclusion) for _ in range(TRIALS)])


@pytest.mark.parametrize(
    ("variants", "design"),
    [(2, {}), (4, {}), (2, {"by_seed": 0, "by_question": 0.3}), (2, {"by_seed": 0.3, "questions": 1})],
    ids=str,
)
def test_variants_that_do_not_differ_are_seldom_said_to(variants, design):
    assert share_claimed([0.5] * variants, **design) <= 0.07


def test_a_real_difference_is_found_though_the_questions_vary_far_more():
    assert share_claimed([0.5, 0.6], by_seed=0.01) >= 0.9


def test_a_means_interval_holds_the_true_mean():
    rng = numpy.random.default_rng(1)
    found = [study_of(simulated(rng, [-2])).estimates[0] for _ in range(TRIALS)]
    assert 0.92 <= numpy.mean([each.low <= -2 <= each.high for each in found]) <= 0.99


def test_seeds_whose_means_agree_by_chance_do_not_hide_the_noise_of_their_answers():
    found = mean_over_seeds(numpy.array([[0.0, 1, 0, 1], [1, 0, 1, 0]]))
    assert found.high - found.low > 1


def runs_scoring(measures_of):
    return [StudiedRun(f"{v}-{seed}", seed, {"method": v}, measures_of(v, seed)) for v in (0, 1) for seed in range(3)]


def test_a_metric_in_which_nobody_scores_is_not_the_headline_and_is_not_certain():
    def measures(variant, seed):
        graded = {str(n): 0.2 + variant / 2 + n * seed / 100 for n in range(6)}
        return {"exact_match": Measure(dict.fromkeys(graded, 0.0)), "rubric_score": Measure(graded)}

    study = study_of(runs_scoring(measures))
    assert study.conclusion[0].startswith("In rubric_score, method=1 beats method=0")
    assert [round(each.high, 2) for each in study.estimates if each.metric == "exact_match"] == [0.46, 0.46]


def test_a_share_ends_at_one_and_two_currencies_are_not_compared():
    def measures(variant, seed):
        steps = [Commit(weights=Weights(step=1), metrics={"format/ok": 1 - seed / 20})]
        bill = {"training": account_of({"judge": Usage(calls=seed + 1)}, PriceSettings(judge={"call": 1}))}
        return dict([*step_measures(Config(), steps), *cost_measures(bill, ("USD", "CNY")[variant])])

    study = study_of(runs_scoring(measures))
    verdicts = {gain.metric: gain.verdict for gain in study.gains}
    assert {each.high for each in study.estimates if each.metric == "format/ok"} == {1}
    assert (verdicts["cost/training_cost"], verdicts["cost/training_judge_calls"]) == ("not comparable", "not shown")
    assert study.labels["cost/training_cost"] == "training cost (CNY or USD)"


def test_without_questions_a_gain_has_welchs_interval():
    a, b = (numpy.random.default_rng(seeds).normal(size=(seeds, 1)) for seeds in (3, 5))
    found, expected = gain_over_seeds(a, b), ttest_ind(b[:, 0], a[:, 0], equal_var=False).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)


def test_what_cannot_be_told_is_said():
    runs = simulated(numpy.random.default_rng(2), [0, 9])

    def told(changed):
        study = study_of([*runs[:-1], changed])
        return " ".join([*study.conclusion, *study.notes])

    assert "method=1 beats method=0" in told(runs[-1])
    assert all(text in told(replace(runs[-1], seed=0)) for text in ("too few runs", "same seed"))
    assert all(text in told(replace(runs[-1], is_finished=False)) for text in ("too few runs", "not finished: 1-2"))
    rejudged = [replace(run, measures={"score": replace(run.measures["score"], basis="another")}) for run in runs]
    assert "left out" in told(rejudged[-1])
    assert "cannot be compared" in study_of([*runs[:3], *rejudged[3:]]).conclusion[0]
    assert study_of(runs[:1]).estimates[0].low is None


def test_a_mean_over_fewer_runs_or_over_different_steps_says_so():
    measures = [{"f1": Measure({"q": 0.5}, step=10)}, {"f1": Measure({"q": 0.7}, step=20)}, {}]
    lacking, mixed = study_of([StudiedRun(f"run-{seed}", seed, {}, each) for seed, each in enumerate(measures)]).notes
    assert (lacking.endswith("no such score: run-2."), "f1 from different steps" in mixed) == (True, True)


def test_a_variant_is_named_by_what_sets_it_apart():
    def names(*settings):
        return [variant.name for variant in variants_of([StudiedRun("run", 0, each, {}) for each in settings])]

    assert names({"a": 1, "b": "x"}, {"a": 1, "b": None}, {"a": 1, "b": "x"}) == ["b=x", "b=none"]
    assert names(dict.fromkeys("abcd", 1), dict.fromkeys("abcd", 2)) == ["a=1 (and 3 more)", "a=2 (and 3 more)"]
    assert len(set(names({"a": "x" * 99 + "1"}, {"a": "x" * 99 + "2"}, {"a": 1}, {"a": "1"}))) == 4


@pytest.mark.parametrize("name", ["recipe", "demo", "dr-tulu", "healthbench", "grace-local"])
def test_a_runs_config_gives_its_settings(name):
    config = build_config([file_layer(name)], Environment())
    plugins = {
        "plugins": {"mine": {"a b": ['"\n', 1.5, {"c": True}]}},
        "evaluator": {"model": "m", "extra_body": {"stop": None}},
    }
    config = Config.model_validate(config.model_dump() | plugins)
    Path("config.toml").write_text(config_text(config, None))
    assert flatten(build_config([file_layer("config.toml")], Environment()).model_dump()) == flatten(
        config.model_dump()
    )


@pytest.mark.slow
def test_a_run_is_repeated_from_its_own_config_and_told_what_has_changed(hosted):
    Path("checks.py").write_text("def brief(question, trajectory):\n    return 1.0\n")
    hosted.run(*train(shuffle=True, reward__functions="checks.py:brief", reward__schedule="sparse"), "--seed", 7)
    repeat = ["train", "--config", "outputs/run/config.toml", "--run-name"]
    assert "may not repeat" not in hosted.run(*repeat, "again").err
    first, again = (
        [(line["id"], line["answers"], line["advantages"]) for line in read_jsonl(f"outputs/{name}/judge.jsonl")]
        for name in ("run", "again")
    )
    assert first == again
    Path("checks.py").write_text("def brief(question, trajectory):\n    return 2.0\n")
    assert "began with another checks.py:brief" in hosted.run(*repeat, "edited", "--dry-run").err
    assert "began with another checks.py:brief" in hosted.run(*repeat, "edited").err
    hosted.run("train", "--run-name", "run", "--max-steps", 3)
    made = json.loads(Path("outputs/run/provenance.json").read_text())
    (later,) = made["later"]
    assert (later["after_step"], later["sha256"]["data.path"]) == (2, made["sha256"]["data.path"])
    assert later["sha256"]["checks.py:brief"] != made["sha256"]["checks.py:brief"]


PRICES = {"prices__search__call": 1, "prices__reader__call": 2, "prices__judge__input": 10}


@pytest.mark.slow
def test_the_cost_without_the_cache_does_not_depend_on_which_run_came_first(hosted, standin, redis_server):
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    hosted.start("worker", "all")
    write_jsonl("val.jsonl", [{"query": f"Unseen {n}?"} for n in range(2)])
    accounts = {}
    for order in (("knockout", "elo"), ("elo", "knockout")):
        redis_server.client.delete("tgrpo:cache", *redis_server.client.keys("tgrpo:cache:*"))
        for place, schedule in enumerate(order):
            name = f"{schedule}-{place}"
            hosted.run(*train(1, name=name, reward__schedule=schedule, validation__path="val.jsonl", **PRICES))
            accounts[schedule, place] = json.loads(hosted.run("status", name, "--json").out)["accounts"]
    for schedule in order:
        for purpose in ("training", "validation"):
            first, second = (accounts[schedule, place][purpose] for place in (0, 1))
            assert first["cost_without_cache"] == pytest.approx(second["cost_without_cache"])
            assert (second["cost"] < first["cost"], second["cache_hits"] > first["cache_hits"]) == (True, True)
    billed = sum(each["billed"].get("search", {}).get("calls", 0) for own in accounts.values() for each in own.values())
    assert billed == standin.world.calls["search"]


@pytest.mark.slow
def test_seeds_are_evaluated_chosen_and_reported_as_variants(hosted, standin):
    names = []
    for method in ("pairwise", "pointwise"):
        for seed in (1, 2, 3):
            names.append(f"{method}-{seed}")
            more = settings(task__kind="chat", reward__method=method, **PRICES)
            hosted.run(*train(2, 1, 3, names[-1]), *more, "--seed", seed, "--save-every", 1)
    for side in ("val", "test"):
        write_jsonl(f"{side}.jsonl", [{"query": f"{side} {n}?", "rubrics": ["Is right."]} for n in range(3)])

    checkpoints = [part for name in names for part in ("--checkpoint", name)]
    summaries = json.loads(hosted.run("eval", "run", "test.jsonl", *checkpoints, "--steps", "0,2", "--json").out)
    assert [(each["run"], each["step"]) for each in summaries] == [(name, step) for name in names for step in (0, 2)]
    rows = read_jsonl(Path(summaries[1]["folder"], "results.jsonl"))
    assert (
        0 < summaries[1]["spend"]["cost_per_question"] == pytest.approx(numpy.mean([r["spend"]["cost"] for r in rows]))
    )
    assert "[0, 1, 2]" in hosted.run("eval", "run", "test.jsonl", *checkpoints, "--steps", 5, status=2).err

    foreseen = hosted.run("eval", "run", "test.jsonl", *checkpoints, "--steps", "0,1", "--dry-run").out
    assert "test, pointwise-2-step-1: 3 of 3" in foreseen

    told = hosted.run("report", *names, "--csv", "means.csv", "--differences", "gains.csv")
    with Path("means.csv").open() as file:
        table = [row for row in csv.DictReader(file) if row["metric"].startswith("test/rubric_score")]
    assert [(row["variant"], row["runs"]) for row in table] == [
        (f"reward.method={method}", "3") for method in ("pairwise", "pointwise")
    ]
    assert float(table[0]["mean"]) == pytest.approx(numpy.mean([each["rubric_score"] for each in summaries[1:6:2]]))
    assert "not comparable" in Path("gains.csv").read_text()  # their mean rewards
    assert len([*Path("outputs").glob(Path(told.out.strip()).stem + "-*.p[dn][fg]")]) == 4

    select = ["eval", "select", *names, "--val", "val.jsonl", "--test", "test.jsonl", "--test-every-step"]
    sampled = standin.world.calls["sample"]
    assert "reward.method=pointwise" in hosted.run(*select).out
    assert standin.world.calls["sample"] - sampled <= 2 * 3 * (1 + 2 * len(names))  # the base model answers once
    charts = sorted(Path("outputs/healthbench-eval").glob("*.p[dn][fg]"))
    for chart in charts:
        chart.unlink()
    paid = standin.world.calls.copy()
    hosted.run(*select, PYTRIO_API_KEY="")
    assert (len(charts), all(chart.exists() for chart in charts), standin.world.calls) == (8, True, paid)
