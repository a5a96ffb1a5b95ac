"""What every evaluation gets from the one runner: stored rows that count, retries, and one set of workers."""

import json
import shutil
from pathlib import Path

import pytest

from tests.agents.test_grounded import ABSTAINED, QUOTED, rows
from tests.evaluation.test_eval_run import ROWS, evaluate
from tests.harness import read_jsonl, train, write_jsonl
from tests.standin import MODEL, Answer
from tests.standin.judges import chat_reply
from tests.standin.world import refusal
from tgrpo.evaluation.benchmarks import grounded
from tgrpo.evaluation.results import file_label
from tgrpo.session import evaluation_plan, workers

RELEASED = Path(__file__).parents[1] / "released"
FORMAT_1 = ["--base-model", MODEL, "--set", "tools.max_result_chars=200", "--set", "swanlab.mode=disabled"]


@pytest.fixture
def format_1(hosted):
    shutil.copytree(RELEASED / "evaluation-format-1", hosted.folder, dirs_exist_ok=True)
    return next(Path("outputs/drb").glob("*/base"))


@pytest.fixture
def redis_starts(monkeypatch):
    starts, start = [], workers.private_redis
    monkeypatch.setattr(workers, "private_redis", lambda: starts.append(1) or start())
    return starts


def test_an_evaluation_of_format_1_gives_the_same_figures_without_a_call(hosted, standin, format_1):
    summaries = {file: json.loads(file.read_text()) for file in format_1.rglob("*summary.json")}
    for command in ("generate", "score", "score"):
        hosted.run("eval", command, *FORMAT_1)
    assert len(summaries) == 3
    assert all(before.items() <= json.loads(file.read_text()).items() for file, before in summaries.items())

    before = summaries[format_1 / "fact/deepseek-flash/fact-summary.json"]
    for answerer in (FORMAT_1, ["--answers", format_1 / "articles.jsonl"]):
        (fact,) = evaluate(hosted, "fact", *answerer)
        assert before.items() <= fact.items()
        compared = hosted.run("eval", "compare", format_1 / "fact", fact["folder"], "--json")
        assert json.loads(compared.out)["differences"]["supported"]["gain"]["mean"] == 0
    assert not standin.world.calls


def test_a_report_that_was_edited_since_format_1_is_judged_again(hosted, standin, format_1):
    first, second = read_jsonl(format_1 / "articles.jsonl")
    write_jsonl(format_1 / "articles.jsonl", [first, second | {"article": "Edited."}])
    hosted.run("eval", "score", *FORMAT_1)
    evaluate(hosted, "fact", "--answers", format_1 / "articles.jsonl")
    assert [b"Edited." in request.body for request in standin.world.requests["evaluator"]] == [True, True]


def test_a_grounded_evaluation_of_format_1_compares_and_is_not_bought_again(hosted, standin):
    shutil.copytree(RELEASED / "grounded-format-1", hosted.folder, dirs_exist_ok=True)
    (stored,) = Path("outputs/grounded-eval").glob("*/base/*")
    stored = stored.rename(stored.with_name(file_label(Path("test.jsonl"))))  # its name follows the file's path
    (now,) = evaluate(hosted, "grounded", "--data", "test.jsonl", "--base-model", MODEL, "--llm-judge")
    before = json.loads((stored / "summary.json").read_text())
    assert (now["accuracy"]["all"], now["questions"], standin.world.calls) == (before["judge"]["all"], 2, {})
    found = json.loads(hosted.run("eval", "compare", stored, now["folder"], "--json").out)
    assert found["differences"]["path_accuracy"]["gain"]["mean"] == 0


def test_an_evaluation_of_format_2_keeps_its_judge_and_its_rows_beyond_a_limit(hosted, standin):
    shutil.copytree(RELEASED / "run-format-2", hosted.folder, dirs_exist_ok=True)
    (stored,) = Path("outputs/evaluations/val").iterdir()
    before, arguments = json.loads((stored / "summary.json").read_text()), ["val.jsonl", "--checkpoint", "run"]
    folder = evaluate(hosted, *arguments)[0]["folder"]  # its name follows the data's path, so the copy has another
    shutil.copy(stored / "results.jsonl", folder)
    assert "0 of 2 questions are left" in hosted.run("eval", "run", *arguments, "--dry-run").out
    (now,) = evaluate(hosted, *arguments, "--limit", 1)
    kept = json.loads(Path(folder, "summary.json").read_text())
    assert (now["questions"], now["judge_digest"]) == (1, before["judge_digest"])
    assert kept["intervals"] == before["intervals"]
    assert not standin.world.calls


def test_a_row_needs_no_journal_until_what_it_rests_on_changes(hosted, standin):
    write_jsonl("qa.jsonl", ROWS[:3])
    write_jsonl("theirs.jsonl", [{"id": n, "answer": f"thing {n}"} for n in range(3)])
    arguments = ["qa.jsonl", "--answers", "theirs.jsonl", "--llm-judge"]
    evaluate(hosted, *arguments)
    shutil.rmtree("outputs/evaluations/journals")
    write_jsonl("qa.jsonl", [*ROWS[:2], ROWS[2] | {"answer": "another"}])
    (summary,) = evaluate(hosted, *arguments)
    assert (standin.world.calls["evaluator"], summary["exact_match"]) == (4, pytest.approx(2 / 3))


def test_a_row_that_fails_keeps_no_score_of_a_release_that_cut_answers(hosted, standin):
    write_jsonl("open.jsonl", [{"question": row["question"], "rubrics": ["Is right."]} for row in ROWS[:2]])
    write_jsonl("theirs.jsonl", [{"id": 0, "answer": "Short."}, {"id": 1, "answer": "Too long."}])
    (summary,) = evaluate(hosted, "open.jsonl", "--answers", "theirs.jsonl")
    file = Path(summary["folder"], "results.jsonl")
    write_jsonl(file, [row | {"scored_on": "c13726a164012444"} for row in read_jsonl(file)])
    shutil.rmtree("outputs/evaluations/journals")
    standin.world.intercept["judge"] = lambda request: b"Too long." in request.body and refusal(400)
    evaluate(hosted, "open.jsonl", "--answers", "theirs.jsonl")
    assert [(row["status"], "rubric_score" in row) for row in read_jsonl(file)] == [
        ("scored", True),
        ("missing", False),
    ]


def test_a_suite_starts_its_workers_once(hosted, redis_starts):
    files = [write_jsonl(f"{name}.jsonl", ROWS[n : n + 2]) for n, name in enumerate("abc")]
    assert [each["questions"] for each in evaluate(hosted, *files, "--base-model", MODEL)] == [2, 2, 2]
    assert len(redis_starts) == 1


def test_select_plans_then_starts_its_workers_once_and_its_results_compare(hosted, standin, redis_starts):
    hosted.run(*train(steps=1, questions=1, group=2))
    for name in ("val", "test"):
        write_jsonl(f"{name}.jsonl", [{"question": f"{name} {n}?", "rubrics": ["Is right."]} for n in range(3)])
    command = ["eval", "select", "run", "--val", "val.jsonl", "--test", "test.jsonl", "--output-dir", "chosen"]
    command += ["--judge", "jev:one", "--judge", "jev:two"]
    paid = standin.world.calls.copy()
    assert "run: 24 of 24 questions are left" in hosted.run(*command, "--dry-run").out
    assert "all its questions are in --val too" in hosted.run(*command, "--test", "val.jsonl", status=2).err
    write_jsonl("both.jsonl", [{"question": name, "rubrics": ["Is right."]} for name in ("VAL 0", "Another?")])
    assert "run: 16 of 16 questions are left" in hosted.run(*command, "--test", "both.jsonl", "--dry-run").out
    assert (standin.world.calls, Path("chosen").exists()) == (paid, False)

    hosted.run(*command)
    assert (len(redis_starts), standin.world.bought_again()) == (1, {})
    assert {request.json["model"] for request in standin.world.requests["judge"]} >= {"one", "two"}
    results = json.loads(Path("chosen/run/results.json").read_text())
    tested = results["test"]["jev:one"]
    assert tested["low"] <= tested["mean"] <= tested["high"]
    found = json.loads(hosted.run("eval", "compare", "chosen/run", results["test_folders"]["jev:one"], "--json").out)
    assert (found["tasks"], found["differences"]["score"]["a"]) == (3, pytest.approx(tested["mean"]))


def test_a_served_model_is_scored_by_side_with_the_judge_and_bertscore(hosted, standin, monkeypatch):
    write_jsonl("test.jsonl", rows(8))
    standin.world.intercept["judge"] = lambda r: Answer(
        chat_reply("<evid", finish="length")
        if b"Capital 1?" in r.body
        else chat_reply(ABSTAINED if b"Capital 0?" in r.body else QUOTED)
    )
    monkeypatch.setattr(evaluation_plan, "find_spec", bool)
    monkeypatch.setattr(grounded, "bert_scores", lambda model, answers, _: [float(bool(each)) for each in answers])
    arguments = ["grounded", "--data", "test.jsonl", "--server", f"{standin.url}/v1", "--server-model", "m"]
    arguments += ["--llm-judge", "--bertscore", "bert"]
    shown = hosted.run("eval", "run", *arguments, "--limit", 3).out
    assert all(word in shown for word in ("95% interval", "unanswerable", "always_abstain"))
    (summary,) = evaluate(hosted, *arguments)
    assert (len(standin.world.requests["judge"]), summary["answered_by"]) == (8, "m")
    expected = {"answerable": 5 / 6, "unanswerable": 0.5, "balanced": 2 / 3, "all": 0.75, "questions": 8}
    expected |= {"all_low": 0.4092754, "all_high": 0.9285208}  # Wilson's, for 6 of 8
    assert summary["path_accuracy"] == summary["exact_match"] == summary["accuracy"] == pytest.approx(expected)
    assert (summary["always_answer"]["all"], summary["always_abstain"]["all"]) == (0.75, 0.25)
    assert summary["intervals"]["bertscore"]["mean"] == 7 / 8


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["grounded", "--server", "http://127.0.0.1"], "--server needs --server-model"),
        (["grounded", "--server-model", "m", "--base-model", MODEL], "Give either"),
        (["simpleqa", "--bertscore", "bert"], "belong to the benchmark grounded"),
    ],
)
def test_flags_that_do_not_fit_are_refused(keyless, flags, complaint):
    assert complaint in keyless.run("eval", "run", *flags, status=2).err
