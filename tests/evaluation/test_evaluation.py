"""RACE, FACT, comparisons, validation and `ask`."""

import json
import random
import shutil
from pathlib import Path

import pytest

from tests.harness import read_jsonl, settings, train, wait_until, write_jsonl
from tests.standin import MODEL, Answer
from tests.standin.world import refusal
from tgrpo.evaluation import comparison as comparing
from tgrpo.evaluation.benchmarks.deep_research.files import read_race_results
from tgrpo.evaluation.benchmarks.deep_research.race import (
    DIMENSIONS,
    OVERALL,
    BenchTask,
    RaceResult,
    race_summary,
    read_race,
)
from tgrpo.evaluation.comparison import conclusion
from tgrpo.evaluation.outcomes import race_outcome

GOLDEN = {
    case["name"]: case for case in json.loads((Path(__file__).parents[1] / "golden/race.json").read_text())["cases"]
}
QUICK = ["--swanlab-mode", "disabled", *settings(pipeline__retry_wait_seconds=0.01, pipeline__patience_seconds=0)]
BASE = Path("outputs/drb/HuggingFaceTB--SmolLM2-135M-Instruct/base")
RACE = BASE / "race/deepseek-flash"


def race_of(name):
    given = GOLDEN[name]["input"]
    return read_race(BenchTask(id=1, prompt="", **given), json.dumps(given["judge_reply"]))


def results(*scores):
    def result(number, score):
        status = "missing" if score is None else "scored" if score else "blank"
        return RaceResult(id=number, status=status, scores=dict.fromkeys((*DIMENSIONS, OVERALL), score or 0))

    return [result(number, score) for number, score in enumerate(scores)]


def compare(*sides):
    return comparing.compare(*(list(map(race_outcome, side)) for side in sides))


def evaluate(workspace, command, *more, **options):
    return workspace.run("eval", command, "--base-model", MODEL, *QUICK, *more, **options)


@pytest.fixture
def bench():
    folder, ids = Path("datasets/deep_research_bench"), range(1, 7)
    write_jsonl(
        folder / "query.jsonl", [{"id": n, "language": ("en", "zh")[n % 2], "prompt": f"Task {n}"} for n in ids]
    )
    criteria = {
        name: [{"criterion": f"{name} {k}", "explanation": "e", "weight": 0.5} for k in "ab"] for name in DIMENSIONS
    }
    rows = [
        {"id": n, "prompt": "differs", "dimension_weight": dict.fromkeys(DIMENSIONS, 0.25), "criterions": criteria}
        for n in ids
    ]
    write_jsonl(folder / "criteria.jsonl", rows[::-1])
    write_jsonl(folder / "reference.jsonl", [{"id": str(n), "article": f"Reference {n}"} for n in ids])
    return folder


@pytest.mark.parametrize(
    "name", [name for name, case in GOLDEN.items() if "weighted" in case["expected"] and "quirk" not in case]
)
def test_race_matches_the_official_scorer(name):
    expected = {key: value for key, value in GOLDEN[name]["expected"].items() if key != "weighted"}
    assert race_of(name).scores == pytest.approx(expected)


def test_reworded_and_omitted_criteria_are_counted_and_an_empty_dimension_is_a_failure():
    assert race_of("case_substring_and_reworded").reworded == 1
    quirky, official = (
        race_of("missing_duplicate_and_unparsable"),
        GOLDEN["missing_duplicate_and_unparsable"]["expected"],
    )
    assert quirky.omitted == 3
    assert quirky.scores["insight"] != pytest.approx(official["insight"])  # there, a repeated criterion counts twice
    for name in ("missing_dimension", "empty_dimension_and_missing_reference_scores"):
        with pytest.raises(ValueError, match="no usable scores"):
            race_of(name)


def test_equal_scores_are_level_with_the_reference():
    given = GOLDEN["exact_names_en"]["input"]
    reply = {
        name: [item | {"article_2_score": item["article_1_score"]} for item in items]
        for name, items in given["judge_reply"].items()
    }
    assert set(read_race(BenchTask(id=1, prompt="", **given), json.dumps(reply)).scores.values()) == {0.5}


def test_a_failed_judgement_is_not_a_zero():
    summary = race_summary(results(0.4, None, 0.6))
    assert (summary["race/overall_score"], summary["race/questions"], summary["race/missing"]) == (50, 2, 1)
    paired = compare(results(0.4, None, 0.6), results(0.4, 0.9, 0.6))
    assert (paired.tasks, paired.left_out, paired.differences[OVERALL].gain.mean) == (2, 1, 0)


def test_a_gain_is_split_into_answering_more_often_and_better():
    comparison = compare(results(*[0] * 40, *[0.34] * 60), results(*[0.35] * 100))
    overall = comparison.differences[OVERALL]
    assert (overall.answered_more_often.mean, overall.answered_better.mean) == pytest.approx((14, 0.6))
    assert (overall.gain.mean, comparison.blank) == (pytest.approx(14.6), (40, 0))
    assert "how often each answers" in conclusion(comparison)


@pytest.mark.slow
def test_a_system_shows_no_gain_over_itself_under_a_noisy_judge():
    draws = random.Random(0)
    truth = [draws.uniform(0.3, 0.5) for _ in range(100)]
    pairs = [[results(*(score + draws.gauss(0, 0.04) for score in truth)) for _ in "ab"] for _ in range(10)]
    assert sum("No difference" in conclusion(compare(*pair)) for pair in pairs) >= 9


def test_the_published_results_give_the_published_score(public_data):
    published = read_race_results(public_data / "deep_research_bench/sample_race_results.jsonl")
    assert round(race_summary(published)["race/overall_score"], 2) == 42.18


@pytest.mark.slow
def test_all_100_tasks_give_the_same_summary_after_a_kill(hosted, standin, public_data):
    source, folder = public_data / "deep_research_bench", Path("datasets/deep_research_bench")
    folder.mkdir()
    for name, original in {"query": "query", "criteria": "criteria", "reference": "sample_articles"}.items():
        shutil.copy(source / f"{original}.jsonl", folder / f"{name}.jsonl")

    def summaries():
        return [json.loads(file.read_text()) for file in (BASE / "generation-summary.json", RACE / "race-summary.json")]

    standin.world.latency["judge"] = 0.05
    for command, service, calls, flag in (
        ("generate", "sample", 200, "--batch-size"),
        ("score", "evaluator", 40, "--judge-concurrency"),
    ):
        process = hosted.start("eval", command, "--base-model", MODEL, *QUICK, flag, 8)
        wait_until(lambda service=service, calls=calls: standin.world.calls[service] >= calls)
        process.kill()
        process.ends_with(-9)
        evaluate(hosted, command)
    interrupted = summaries()
    assert standin.world.bought_again().total() <= 32
    shutil.rmtree("outputs")
    evaluate(hosted, "generate"), evaluate(hosted, "score")
    assert summaries() == interrupted
    generated, scored = interrupted
    assert (scored["race/questions"], scored["race/blank"]) == (100, generated["generation/blank"])


@pytest.mark.slow
def test_results_are_reused_only_for_the_same_judge_prompt_and_weights(hosted, standin, bench):
    calls = standin.world.calls
    evaluate(hosted, "generate", "--limit", 4), evaluate(hosted, "generate")
    articles = read_jsonl(BASE / "articles.jsonl")
    assert [(row["id"], set(row)) for row in articles] == [
        (n, {"id", "prompt", "language", "article"}) for n in range(1, 7)
    ]
    answered = sum(bool(row["article"]) for row in articles)
    evaluate(hosted, "score"), evaluate(hosted, "score")
    assert (calls["evaluator"], standin.world.bought_again()) == (answered, {})
    assert any("两篇研究文章" in request.json["input"] for request in standin.world.requests["evaluator"])

    evaluate(hosted, "score", RACE_JUDGE_MODEL_NAME="other/judge", RACE_JUDGE_API_URL=f"{standin.url}/evaluator/v1")
    assert calls["evaluator"] == 2 * answered
    shown = hosted.run("eval", "compare", RACE, BASE / "race/other--judge/race-results.jsonl").out
    assert "no conclusion is drawn from overall_score" in shown
    assert "The judges differ" in shown

    for language in ("en", "zh"):
        template = "THEIRS {{}} {task_prompt} {article_1} {article_2} {criteria_list}"
        (bench / f"score_prompt_{language}.py").write_text(
            f"raise SystemExit\ngenerate_merged_score_prompt = {template!r}"
        )
    evaluate(hosted, "score")
    assert calls["evaluator"] == 3 * answered
    assert standin.world.requests["evaluator"][-1].json["input"].startswith("THEIRS {} Task")

    hosted.run(*train(steps=1))
    hosted.run("eval", "generate", "--checkpoint", "run", *QUICK)
    (trained,) = BASE.parent.glob("trio--run_*/articles.jsonl")
    assert read_jsonl(trained) != articles


@pytest.mark.slow
def test_results_of_other_settings_are_set_aside_and_a_smaller_limit_drops_none(hosted, standin, bench):
    evaluate(hosted, "generate"), evaluate(hosted, "score"), evaluate(hosted, "generate", "--limit", 2)
    articles, scores = read_jsonl(BASE / "articles.jsonl"), read_jsonl(RACE / "race-results.jsonl")
    assert len(articles) == 6

    assert "differing=tools.results" in evaluate(hosted, "generate", "--limit", 2, "--set", "tools.results=5").err
    (aside,) = BASE.parent.glob("base--earlier-*")
    assert read_jsonl(aside / "articles.jsonl") == articles
    assert read_jsonl(aside / RACE.relative_to(BASE) / "race-results.jsonl") == scores
    assert (len(read_jsonl(BASE / "articles.jsonl")), (RACE / "race-results.jsonl").exists()) == (2, False)

    paid = standin.world.calls.copy()
    evaluate(hosted, "generate"), evaluate(hosted, "score")
    assert (read_jsonl(RACE / "race-results.jsonl"), standin.world.calls) == (scores, paid)


def test_any_systems_reports_with_cleaning_blanks_and_a_failure(hosted, standin, bench):
    rows = [{"id": 1, "article": "Claim [1]."}, {"id": 2, "article": " "}, {"id": 3, "article": "Cursed."}]
    write_jsonl("theirs.jsonl", rows)
    cut_off = Answer({"status": "incomplete", "output": []})
    standin.world.intercept["evaluator"] = lambda r: b"Cursed" in r.body and b"Reference" in r.body and cut_off
    assert "1 tasks have no score" in evaluate(hosted, "score", "--articles", "theirs.jsonl", "--clean").err
    (file,) = Path("outputs/drb/articles").rglob("race-results.jsonl")
    lines = read_jsonl(file)
    assert [(line["status"], line[OVERALL]) for line in lines[1:]] == [("blank", 0), ("missing", None)]
    summary = json.loads(file.with_name("race-summary.json").read_text())
    assert (summary["race/overall_score"], summary["race/without_report"]) == (pytest.approx(50 * lines[0][OVERALL]), 3)
    judged = [r.json["input"] for r in standin.world.requests["evaluator"] if b"Reference" in r.body]
    assert (len(judged), sum("Claim.\n" in prompt for prompt in judged)) == (2, 1)

    standin.world.intercept.clear()
    evaluate(hosted, "score", "--articles", "theirs.jsonl", "--clean")
    assert [line["status"] for line in read_jsonl(file)] == ["scored", "blank", "scored"]


def test_fact_states_its_coverage(hosted, standin, bench):
    site = "https://example.org"
    cited = f"A is true ({site}/a). A is true again ({site}/a#x). B is false ({site}/a). C is true ({site}/dead)."
    write_jsonl(
        "theirs.jsonl", [{"id": 1, "article": cited}, {"id": 2, "article": "No sources."}, {"id": 3, "article": ""}]
    )
    standin.world.intercept["reader"] = lambda request: request.target.endswith("dead") and refusal(422)
    assert "fact/citation_accuracy" in hosted.run("eval", "run", "fact", "--answers", "theirs.jsonl", *QUICK[2:]).out
    (file,) = Path("outputs/evaluations/fact").rglob("summary.json")
    summary = {key.removeprefix("fact/"): value for key, value in json.loads(file.read_text()).items()}
    assert (summary["citation_accuracy"], summary["effective_citations"]) == (50, 1)
    assert [summary[key] for key in ("reports", "reports_with_citations", "citations_judged", "citations_unknown")] == [
        3,
        1,
        2,
        1,
    ]


@pytest.mark.slow
def test_validation_judges_both_orders_and_names_the_best_checkpoint(hosted, standin):
    write_jsonl("val.jsonl", [{"query": f"Held out {n}?"} for n in range(8)])
    arguments = train(steps=5, validation__path="val.jsonl", validation__every=2)
    shown = hosted.run(*arguments).err
    rates = {
        line["step"]: line["metrics"]["validation/win_rate"]
        for line in read_jsonl(hosted.run_folder() / "validation.jsonl")
    }
    best = max(rates, key=rates.get)
    assert list(rates) == [2, 4, 5]
    assert f"Best checkpoint: step {best}" in shown
    assert json.loads((hosted.run_folder() / "best-checkpoint.json").read_text()) == hosted.checkpoint(best)
    assert hosted.checkpoint(best)["state_path"] in standin.trio.saves

    states = [request.json["state"] for request in standin.world.requests["judge"] if b"Held out" in request.body]
    pairs = {(state["answer_1"], state["answer_2"]) for state in states}
    assert pairs == {pair[::-1] for pair in pairs} != set()
    assert not standin.world.bought_again()

    asked = hosted.run("ask", "Held out 1?", "--checkpoint", hosted.run_folder() / "best-checkpoint.json")
    assert asked.out.strip() in {state["answer_1"] for state in states}
    assert "Searching: evidence" in asked.err
    assert "(https://example.org/" in asked.err


def test_scoring_a_few_in_the_recipes_own_folder_loses_none_of_its_judgements(hosted, standin, bench):
    write_jsonl(BASE / "articles.jsonl", [{"id": n, "article": f"Report {n}"} for n in range(1, 7)])
    theirs = [{"id": n, "prompt": f"Task {n}"} | dict.fromkeys((*DIMENSIONS, OVERALL), 0.25) for n in range(1, 7)]
    write_jsonl(RACE / "race-results.jsonl", theirs)
    Path("race_prompts").mkdir()
    Path("race_prompts/en.txt").write_text("Theirs. {task_prompt} {article_1} {article_2}\n{criteria_list}")
    Path("race_prompts/zh.txt").write_text("$task")

    assert "zh.txt cannot be used" in evaluate(hosted, "score", "--limit", 2, status=2).err
    Path("race_prompts/zh.txt").unlink()
    evaluate(hosted, "score", "--limit", 2)
    assert sum(request.json["input"].startswith("Theirs.") for request in standin.world.requests["evaluator"]) == 1
    assert read_jsonl(RACE / "race-results.jsonl")[2:] == theirs[2:]
    assert [read_jsonl(file) for file in RACE.glob("earlier-*")] == [theirs]
    assert json.loads((RACE / "race-summary.json").read_text())["race/questions"] == 6


@pytest.mark.slow
def test_an_evaluation_in_which_all_answers_are_blank_says_so(hosted, standin):
    standin.trio._turn = lambda calls, rng: "No.</think>"
    hosted.run(*train(steps=1))
    test = write_jsonl("test.jsonl", [{"query": f"Why {n}?", "rubrics": ["Is right."]} for n in range(2)])
    files = ["--val", "datasets/train.jsonl", "--test", test, "--limit", 4]
    assert "2 of 2 answers are blank" in hosted.run("eval", "select", "run", *files).out
