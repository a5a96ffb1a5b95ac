"""Users' own reward functions, and the rule on where code may run."""

import asyncio
import json
import re
import threading
from pathlib import Path

import pytest

import tgrpo
from tests.harness import ROOT, read_jsonl, settings, train, write_jsonl
from tests.rewards.test_evidence import FOUND, INVENTED, judge_reads  # noqa: F401
from tgrpo.core.errors import ServiceError
from tgrpo.core.user_calls import call_function

pytestmark = pytest.mark.usefixtures("judge_reads")
EXAMPLE = re.search(r"```python\n(# checks.py\n.*?)```", (ROOT / "docs/reward-functions.md").read_text(), re.DOTALL)[1]
BOTH = "checks.py:brief,checks.py:short_queries"


def rank(*rewards, **changes):
    group = {"query": "Why?", "topic": "ice", "answers": [FOUND, INVENTED]}
    return tgrpo.rank([group], None, changes, rewards=rewards)[0]


def test_plain_and_async_objects_are_weighted_and_added_to_the_tournament():
    def on_topic(question, trajectory):
        return question.metadata["topic"] in trajectory.answer

    async def messages(question, trajectory):
        await asyncio.sleep(0)
        return len(trajectory.messages)

    ranking = rank(on_topic, messages, **{"reward.weights.messages": -0.5})
    assert (ranking.terms["on_topic"], ranking.terms["messages"]) == ([1, 0], [4, 4])
    assert ranking.rewards == [won + own - 2 for won, own in zip(ranking.terms["tournament"], (1, 0), strict=True)]


def test_one_none_leaves_the_term_out_for_the_group():
    ranking = rank(lambda question, trajectory: 5 if "ice" in trajectory.answer else None)
    assert (ranking.terms["lambda"], ranking.rewards) == ([None, None], ranking.terms["tournament"])


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("return {}['key']", r"(?s)checks.py:check failed on rollout \d of question 0.*line 2.*KeyError"),
        ("raise SystemExit(4)", "SystemExit"),
        ("return 'yes'", "returned 'yes', and must return a finite number"),
        ("return float('inf')", "finite number"),
        ("__import__('time').sleep(5)", "reward.timeout_seconds"),
    ],
)
def test_a_failure_names_the_function_and_the_rollout_before_the_judge_is_paid(standin, body, told):
    Path("checks.py").write_text(f"def check(question, trajectory):\n    {body}\n")
    with pytest.raises(tgrpo.Stopped, match=told):
        rank("checks.py:check", **{"reward.timeout_seconds": 0.3 if "sleep" in body else 60})
    assert not standin.world.calls["judge"]


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"reward.functions": "check.py:brief"}, "Did you mean checks.py"),
        ({"reward.functions": "checks.py:breif"}, "Did you mean brief"),
        ({"reward.functions": "checks.py"}, "file.py:name"),
        ({"reward.functions": "broken.py:brief"}, r"(?s)broken.py cannot be imported.*no_such_package"),
        ({"reward.functions": "checks.py:brief", "reward.weights.breif": 2}, "Did you mean brief"),
        ({"reward.functions": "checks.py:brief,other.py:brief"}, "brief is taken"),
        ({"reward.functions": "checks.py:format"}, "format is taken"),
    ],
)
def test_a_wrong_name_is_refused_with_its_fix(changes, told):
    Path("checks.py").write_text(EXAMPLE)
    Path("broken.py").write_text("import no_such_package\n")
    with pytest.raises(tgrpo.InputError, match=told):
        rank(**changes)


@pytest.mark.slow
def test_the_docs_example_trains_and_a_failure_loses_no_paid_work(hosted, standin):
    checks, command = hosted.folder / "checks.py", train(1, reward__functions=BOTH, reward__weights__brief=0.5)
    checks.write_text(EXAMPLE.replace("trajectory.answer", "trajectory.anwser"))
    assert "failed on a sample rollout" in hosted.run(*command, status=2).err
    assert not standin.world.calls["sample"]

    checks.write_text(
        EXAMPLE.replace("    return float(len(t", "    assert '[[' not in trajectory.answer\n    return float(len(t")
    )
    assert re.search(r"checks.py:brief failed on rollout \d of question q\d", hosted.run(*command, status=3).err)
    checks.write_text(EXAMPLE)
    hosted.run("train", "--run-name", "run")
    assert not standin.world.bought_again()
    for line in read_jsonl(hosted.run_folder() / "judge.jsonl"):
        assert line["brief_rewards"] == [len(answer.split()) <= 300 for answer in line["answers"]]
        parts = zip(line["tournament_rewards"], line["format_rewards"], line["brief_rewards"], strict=True)
        assert line["rewards"] == pytest.approx([won + formed + brief / 2 + 1 for won, formed, brief in parts])
    assert hosted.metrics()[0]["reward/short_queries"] == 1

    checks.write_text("open('ran', 'w')\n" + EXAMPLE)
    resumed = hosted.run("train", "--resume", "outputs/run", "--max-steps", 2, status=2)
    assert f"--set reward.functions={BOTH}" in resumed.err
    assert not (hosted.folder / "ran").exists()


def test_a_shared_worker_runs_only_what_its_operator_listed(hosted, redis_server):
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    (hosted.folder / "checks.py").write_text(EXAMPLE.replace("import json", "import json; print('loaded')"))
    (hosted.folder / "other.py").write_text("open('ran', 'w')\n" + EXAMPLE)
    hosted.start("worker", "all", "--allow", "checks.py:brief")
    redis_server.wait_for_workers(4)
    file = write_jsonl(hosted.folder / "groups.jsonl", [{"query": "Why?", "answers": [FOUND, INVENTED]}])
    commands = [
        hosted.start("rank", file, *settings(reward__functions=name))
        for name in ("checks.py:short_queries", "other.py:brief", "checks.py:brief")
    ]
    assert "--allow checks.py:short_queries" in commands[0].ends_with(2).err
    assert "other.py differs" in commands[1].ends_with(2).err
    assert json.loads(commands[2].ends_with(0).out)["terms"]["brief"] == [1, 1]
    assert not (hosted.folder / "ran").exists()


@pytest.mark.anyio
async def test_what_a_function_prints_stays_off_standard_output(capsys):
    await call_function(lambda: print("debugging"), 60)
    print("result")
    assert capsys.readouterr() == ("result\n", "debugging\n")


@pytest.mark.anyio
async def test_an_async_function_that_blocks_uses_only_its_own_time():
    began, release = threading.Event(), threading.Event()

    async def blocks():
        began.set()
        release.wait()

    async def quick():
        return 1

    blocking = asyncio.create_task(call_function(blocks, 0.6))
    await asyncio.to_thread(began.wait)
    with pytest.raises(ServiceError, match="blocked its event loop"):  # so it is tried again, and not scored
        await call_function(quick, 0.1)
    assert ((await blocking).timed_out, (await call_function(quick, 60)).value) == (True, 1)
    release.set()
