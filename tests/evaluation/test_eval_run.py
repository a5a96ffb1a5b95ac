"""`tgrpo eval run` and `tgrpo eval compare`, against the stand-in."""

import json
from pathlib import Path

import pytest

from tests.conftest import file_with
from tests.harness import read_jsonl, settings, wait_until, write_jsonl
from tests.standin import MODEL, Answer
from tests.standin.world import refusal
from tgrpo.core.errors import InputError
from tgrpo.core.records import Question
from tgrpo.evaluation.given_answers import read_given_answers
from tgrpo.evaluation.sources import WebFile, fetch_if_absent

QUICK = settings(pipeline__retry_wait_seconds=0.01, pipeline__patience_seconds=0)
ROWS = [{"question": f"What is topic {n}?", "answer": f"thing {n}"} for n in range(24)]


def evaluate(workspace, *arguments, **variables):
    return json.loads(workspace.run("eval", "run", *arguments, "--json", *QUICK, **variables).out)


def answers(name, text):
    return write_jsonl(name, [{"question": row["question"], "prediction": text(n)} for n, row in enumerate(ROWS)])


def test_own_questions_need_no_judge_and_a_gain_is_split(keyless):
    file_with("mine.csv", "Question;Answer\n" + "".join(f"{row['question']};{row['answer']}\n" for row in ROWS))
    answers("old.jsonl", lambda n: "" if n < 4 else "nothing" if n < 16 else f"thing {n}")
    answers("new.jsonl", lambda n: f"The thing {n}.")
    (old,), (new,) = (evaluate(keyless, "mine.csv", "--answers", f"{name}.jsonl") for name in ("old", "new"))
    assert (old["exact_match"], old["blank"], old["judge"], new["f1"]) == (pytest.approx(1 / 3), 4, None, 1)
    assert new["intervals"]["exact_match"]["low"] == pytest.approx(0.862, abs=0.001)
    found = json.loads(keyless.run("eval", "compare", old["folder"], new["folder"], "--json").out)
    exact = found["differences"]["exact_match"]
    assert (exact["answered_more_often"]["mean"], exact["answered_better"]["mean"]) == pytest.approx((4 / 24, 12 / 24))
    assert exact["gain"]["low"] > 0
    assert "No difference is shown" in keyless.run("eval", "compare", new["folder"], new["folder"]).out


@pytest.mark.slow
def test_a_killed_evaluation_continues_and_keeps_limits_and_judges_apart(hosted, standin):
    write_jsonl("qa.jsonl", ROWS)
    arguments, world = ["simpleqa", "--data", "qa.jsonl", "--base-model", MODEL], standin.world
    (few,) = evaluate(hosted, *arguments, "--limit", 4)
    first_rows = read_jsonl(Path(few["folder"], "results.jsonl"))

    world.latency["judge"], before = 0.2, world.calls["evaluator"]
    process = hosted.start("eval", "run", *arguments, *settings(concurrency__judge=1))
    wait_until(lambda: world.calls["evaluator"] >= before + 8)
    process.kill()
    process.ends_with(-9)
    world.latency["judge"] = 0
    (whole,) = evaluate(hosted, *arguments)
    assert (whole["folder"], whole["questions"], whole["failed"]) == (few["folder"], 24, 0)
    assert read_jsonl(Path(whole["folder"], "results.jsonl"))[:4] == first_rows
    assert world.bought_again()["evaluator"] <= 2  # the call in flight, and one whose verdict was on its way

    paid = world.calls.copy()
    (other,) = evaluate(hosted, *arguments, RACE_JUDGE_MODEL_NAME="another")
    assert (other["judge"], other["folder"] != whole["folder"]) == ("another", True)
    assert (world.calls["evaluator"] - paid["evaluator"], world.calls["sample"]) == (whole["scored"], paid["sample"])
    assert "The judges differ" in hosted.run("eval", "compare", whole["folder"], other["folder"]).out


def test_failed_blank_and_unscored_rows_are_counted_and_a_budget_holds(hosted, standin):
    write_jsonl("qa.jsonl", ROWS[:6])
    write_jsonl(
        "theirs.jsonl", [{"id": n, "answer": text} for n, text in enumerate(["thing 0", "", "cursed", "x", "y"])]
    )
    arguments = ["qa.jsonl", "--answers", "theirs.jsonl", "--llm-judge"]
    assert "5 of 6 questions are left" in hosted.run("eval", "run", *arguments, "--dry-run").out
    standin.world.intercept["evaluator"] = lambda request: b"cursed" in request.body and refusal(400)
    assert "budget.max_calls" in hosted.run("eval", "run", *arguments, "--set", "budget.max_calls=1", status=3).err
    assert standin.world.calls["evaluator"] <= 1
    (summary,) = evaluate(hosted, *arguments)
    assert [summary[name] for name in ("scored", "blank", "failed", "unscored", "accuracy")] == [3, 1, 1, 1, 1 / 4]
    standin.world.intercept.clear()
    (summary,) = evaluate(hosted, *arguments)
    assert (summary["failed"], summary["accuracy"], standin.world.bought_again()) == (0, 1 / 5, {})


def test_head_to_head_plays_both_orders(hosted, standin):
    write_jsonl("open.jsonl", [{"question": row["question"], "rubrics": ["Is right."]} for row in ROWS])
    folders = []
    for name, quality in (("a", "-2.00"), ("b", "+2.00")):
        answers(f"{name}.jsonl", lambda n, name=name, quality=quality: f"[[q={quality} #{name}{n}]] So.")
        (summary,) = evaluate(hosted, "open.jsonl", "--answers", f"{name}.jsonl")
        folders.append(summary["folder"])
    found = json.loads(hosted.run("eval", "compare", *folders, "--head-to-head", "--json").out)
    assert found["differences"]["rubric_score"]["gain"]["low"] > 0
    assert (found["head_to_head"]["win_rate"]["low"] > 0.8, standin.world.calls["judge"]) == (True, 4 * len(ROWS))


@pytest.mark.slow
def test_a_suite_of_cited_benchmarks_gives_one_table(hosted, standin):
    ingredients = [{"name": "a", "criterion": "Says why.", "weight": 1, "examples": ["So."]}]
    files = {
        "scholarqa/rubrics_v2_recomputed.json": [
            {"case_id": f"c{n}", "question": f"Why {n}?", "ingredients": ingredients} for n in range(3)
        ],
        "researchqa/test.json": [
            {"id": f"r{n}", "query": f"How {n}?", "rubric": [{"rubric_item": "So?"}]} for n in range(3)
        ],
        "researchqa/researchqa_official_subset_ids.json": ["r0", "r2"],
        "genetic-diseases/genetic_diseases_qa.json": [
            {"variant": f"v{n}", "question_type": "t", "rubrics": []} for n in range(3)
        ],
        "genetic-diseases/question_types.json": {
            "t": {
                "template": "{variant}?",
                "rubrics": [{"name": name, "criterion": "C"} for name in ("synthesis", "consistency")],
            }
        },
    }
    for name, content in files.items():
        Path("datasets", name).parent.mkdir(exist_ok=True)
        file_with(f"datasets/{name}", json.dumps(content, indent=1))
    standin.trio.answer_suffix = ' <cite id="S1">It is so.</cite>'
    shown = hosted.run("eval", "run", "scholarqa", "researchqa", "genetic-diseases", "--base-model", MODEL, *QUICK).out
    assert (shown.count("95% interval"), "not a leaderboard's" in shown) == (1, True)
    summaries = {file.parts[2]: json.loads(file.read_text()) for file in Path("outputs").glob("*/*/*/summary.json")}
    assert {name: (each["questions"], each["failed"]) for name, each in summaries.items()} == {
        "scholarqa": (3, 0),
        "researchqa": (2, 0),
        "genetic-diseases": (3, 0),
    }
    assert summaries["scholarqa"]["citation_precision"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "questions"),
    [(name, f"short_answers/{name}.jsonl", 20) for name in ("simpleqa", "2wiki", "webwalkerqa")]
    + [("healthbench", "healthbench_100.jsonl", 100)],
)
def test_published_rows_run_whole(hosted, public_data, name, file, questions):
    (summary,) = evaluate(hosted, name, "--data", public_data / file, "--base-model", MODEL)
    assert (summary["scored"] + summary["blank"], summary["failed"]) == (questions, 0)
    assert summary["scored"] > questions / 2


def test_a_file_is_downloaded_once_or_its_source_is_named(standin):
    standin.files["qa.csv"] = Answer("problem,answer\nWho?,Ada\n")
    for _ in range(2):
        fetch_if_absent(WebFile(f"{standin.url}/files/qa.csv", Path("datasets/qa.csv")))
    assert (Path("datasets/qa.csv").read_text(), standin.world.calls["files"]) == ("problem,answer\nWho?,Ada\n", 1)
    with pytest.raises(InputError, match=r"Get it from .*/files/gone.csv, .* --data"):
        fetch_if_absent(WebFile(f"{standin.url}/files/gone.csv", Path("gone.csv")))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("id,score\n1,2\n", 'needs an "id" or a "question", and an "answer"'),
        ("id,answer\n1,x\n1,y\n", "line 3: question 1 has been answered before"),
        ("id,question,answer\n1,Another question?,x\n", "no row has the text or the id of a question"),
    ],
)
def test_given_answers_that_cannot_be_joined_are_refused(text, complaint):
    with pytest.raises(InputError, match=complaint):
        read_given_answers(file_with("answers.csv", text), [Question(id="1", query="Why?")])
