"""Commands that work through a list: one bad question costs only itself, and a budget's advice is true."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest

import tgrpo
from tests.api.test_under_load import groups_file
from tests.evaluation.test_evaluation import bench  # noqa: F401 - a fixture
from tests.harness import read_jsonl, settings, train, write_jsonl
from tests.standin import MODEL
from tests.standin.world import refusal
from tgrpo.api.ask import ask_file
from tgrpo.api.deep_research import DeepResearchSteps
from tgrpo.session.configuring import Invocation

QUICK = {"policy.base_model": MODEL, "pipeline.patience_seconds": 0, "pipeline.retry_wait_seconds": 0}
QUICK |= {"swanlab.mode": "disabled"}
REFUSED = 400


pytestmark = pytest.mark.usefixtures("in_process")


def invocation():
    return Invocation.from_python(None, QUICK)


def refuse(standin, words, status=REFUSED):
    def intercept(request):
        prompt = standin.trio.tokenizer.decode(request.json["prompt"]["chunks"][0]["tokens"])
        return words in prompt and refusal(status, "refused", "not this one")

    standin.world.intercept["sample"] = intercept


def ten_questions(**more):
    rows = [{"id": f"q{n}", "question": f"About topic {n}?", "answer": "thing"} | more for n in range(10)]
    return write_jsonl("ten.jsonl", rows)


@pytest.mark.anyio
async def test_ask_gives_nine_answers_and_a_failed_row_that_a_rerun_tries_again(in_process, standin):
    refuse(standin, "topic 7")
    rows = await ask_file(invocation(), ten_questions(), None, None)
    (failed,) = (row for row in rows if row["finish"] == "failed")
    assert (len(rows), failed["id"], failed["answer"], "not this one" in failed["error"]) == (10, "q7", None, True)
    assert sum(row["answer"] is not None for row in rows) == 9
    standin.world.intercept.clear()
    assert not any("error" in row for row in await ask_file(invocation(), ten_questions(), None, None))
    assert not standin.world.bought_again()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("words", "status", "said"), [("topic 7", 403, "API_KEY"), ("topic", REFUSED, "No question.*not this one")]
)
async def test_a_bad_key_or_a_sampler_that_refuses_all_stops_the_command(in_process, standin, words, status, said):
    refuse(standin, words, status)
    with pytest.raises(tgrpo.Stopped, match=said):
        await ask_file(invocation(), ten_questions(), None, None)


def test_an_evaluation_counts_refused_and_overlong_questions_as_failed(in_process, standin):
    refuse(standin, "topic 7")
    write_jsonl("ten.jsonl", [*read_jsonl(ten_questions()), {"id": "long", "question": "Why? " * 3000, "answer": "x"}])
    evaluation = tgrpo.evaluate("ten.jsonl", settings=QUICK | {"rollout.max_total_tokens": 4000})
    assert [row["id"] for row in evaluation.results if "error" in row] == ["q7", "long"]
    assert evaluation.summary["failed"] == 2
    assert {interval["questions"] for interval in evaluation.summary["intervals"].values()} == {9}


@pytest.mark.anyio
async def test_a_refused_report_gets_no_article_that_could_score_zero(in_process, standin, bench):  # noqa: F811
    refuse(standin, "Task 4")
    summary = await DeepResearchSteps(invocation(), None, Path("datasets/deep_research_bench"), Path(), None).generate(
        8
    )
    assert [row["id"] for row in read_jsonl(summary.file.with_name("articles.jsonl"))] == [1, 2, 3, 5, 6]
    assert (summary.figures["generation/failed"], list(json.loads(summary.file.read_text())["failures"])) == (1, ["4"])


def test_a_refused_grounded_question_is_in_no_mean(in_process, standin):
    refuse(standin, "topic 7")
    file = ten_questions(passages=["It is a thing."], evidence=["It is a thing."])
    evaluation = tgrpo.evaluate("grounded", data=file, settings=QUICK)
    assert (evaluation.summary["failed"], evaluation.summary["format"]["questions"]) == (1, 9)
    assert [row["id"] for row in evaluation.results if "error" in row] == ["q7"]


def test_one_question_goes_on_from_where_its_budget_stopped_it(in_process, standin):
    for _ in range(2):
        with pytest.raises(tgrpo.Stopped) as stop:
            tgrpo.ask("Why?", settings={"policy.base_model": MODEL, "budget.max_calls": 1})
        assert stop.value.assignment == "budget.max_calls=1"
    assert (standin.world.calls["sample"], standin.world.calls["search"]) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["rank", "ask", "eval", "train"])
def test_following_the_printed_command_spends_the_same_each_time(hosted, standin, command):
    arguments = {
        "rank": ["rank", groups_file(hosted, 40)],
        "ask": ["ask", "--file", "datasets/train.jsonl", "--base-model", MODEL],
        "eval": ["eval", "run", "datasets/train.jsonl", "--base-model", MODEL],
        "train": train(questions=8),
    }[command] + settings(budget__max_calls=20)
    for times in (1, 2, 3):
        said = hosted.run(*arguments, status=3).err
        assert sum(standin.world.calls[name] for name in ("sample", "search", "reader", "judge")) == 20 * times
        assert "as much again (20 calls)" in said
        arguments = shlex.split(said.rpartition("run: tgrpo ")[2])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_three_worker_processes_keep_a_budget_while_redis_loses_its_data(hosted, standin, redis_server, seed):
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    moments = {140, *random.Random(seed).sample(range(1, 151), seed % 3)}
    lose = redis_server.client.flushall if seed % 2 else redis_server.restart_empty

    def at_a_call(_):
        if standin.world.calls["judge"] + 1 in moments:
            lose()

    standin.world.intercept["judge"], standin.world.latency["judge"] = at_a_call, 0.05
    for role in ("judge", "judge", "judge", "score"):
        hosted.start("worker", role)
    redis_server.wait_for_workers(4)
    budget = settings(budget__max_cost=1.5, prices__judge__call=0.01) if seed > 5 else settings(budget__max_calls=150)
    said = hosted.run("rank", groups_file(hosted, 100), *budget, status=3).err
    assert standin.world.calls["judge"] == 150
    assert re.search(r"used up: (150|1\.5) of", said)


def test_a_chat_judge_by_flag_beside_jev_says_what_to_set_and_sends_no_key(in_process, standin, monkeypatch):
    groups, flags = [{"query": "Why?", "answers": ["So.", "Thus."]}], {"judge.backend": "chat", "judge.model": "j"}
    with pytest.raises(tgrpo.InputError) as refused:
        tgrpo.rank(groups, settings=flags)
    assert not standin.world.requests
    to_fill_in = {"TOURNAMENT_JUDGE_API_URL": f"{standin.url}/v1", "TOURNAMENT_JUDGE_API_KEY": "the-chat-key"}
    for name, value in re.findall(r"(TOURNAMENT_JUDGE_\w+)=?(\w*)", str(refused.value)):
        monkeypatch.setenv(name, value or to_fill_in[name])
    assert tgrpo.rank(groups, settings=flags)[0].rewards
    assert {request.headers["authorization"] for request in standin.world.requests["judge"]} == {"Bearer the-chat-key"}
