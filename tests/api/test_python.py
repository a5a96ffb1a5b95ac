"""The Python API as a user's program calls it."""

import asyncio
import json
import pickle
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import tgrpo
from tests.harness import ROOT, wait_until, write_jsonl
from tests.standin import MODEL
from tests.standin.world import refusal

QUICK = {"pipeline.retry_wait_seconds": 0.01}
WATCHED = """
import logging, signal, threading, psutil
def state():
    ours = [name for name in logging.root.manager.loggerDict if name.startswith("tgrpo")]
    handlers = [handler for name in ["", *ours] for handler in logging.getLogger(name).handlers]
    return handlers, [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)]
before = state()
{}
assert state() == before
assert not psutil.Process().children(recursive=True)
assert "tgrpo" not in [thread.name for thread in threading.enumerate()]
"""


def group(name="a", qualities=(-3, 3, 0)):
    return {"query": name, "answers": [f"[[q={quality:+.2f} #{name}{n}]]" for n, quality in enumerate(qualities)]}


def script(workspace, code):
    (workspace.folder / "script.py").write_text(code)
    return workspace.start("script.py", program=[sys.executable])


def test_the_examples_of_the_docs_run_print_only_their_own_lines_and_leave_nothing_behind(hosted):
    Path("configs").mkdir()
    smoke = (ROOT / "configs/smoke.toml").read_text()
    Path("configs/smoke.toml").write_text(f'{smoke}\n[policy]\nbase_model = "{MODEL}"\n')
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL))
    process = script(hosted, WATCHED.format(code)).ends_with(0)
    lines = process.out.splitlines()
    assert (process.err, len(lines)) == ("", 5)
    assert lines[1].startswith("outputs/first")
    assert 0 < float(lines[3]) < 1
    assert 'groups[0]: "answers" must hold 2 to 64' in lines[4]
    assert hosted.metrics("first")[0]["judge/comparisons"] == 28


def test_rank_from_threads_a_running_loop_and_async_code_pays_once(in_process, standin):
    async def notebook():
        return tgrpo.rank([group("a")]) + await tgrpo.aio.rank([group("b")])

    with ThreadPoolExecutor(3) as pool:
        rankings = [ranking for (ranking,) in pool.map(lambda name: tgrpo.rank([group(name)]), "abc")]
    assert [ranking.rewards for ranking in rankings] == [[0, 1, 0.5]] * 3
    assert (asyncio.run(notebook()), standin.world.calls["judge"]) == (rankings[:2], 9)
    assert tgrpo.rank([]) == []


@pytest.mark.anyio
async def test_a_cancelled_call_leaves_no_task_on_the_callers_loop(in_process, standin):
    standin.world.latency["judge"], before = 600, asyncio.all_tasks()
    ranking = asyncio.create_task(tgrpo.aio.rank([group()]))
    await asyncio.to_thread(wait_until, lambda: standin.world.live["judge"] == 3)
    ranking.cancel()
    await asyncio.wait([ranking])
    assert (ranking.cancelled(), asyncio.all_tasks()) == (True, before)


def test_many_calls_leak_no_file_handles(in_process):
    tgrpo.rank([group("first")])
    before = psutil.Process().num_fds()
    for name in "abcd":
        tgrpo.rank([group(name)])
    assert wait_until(lambda: psutil.Process().num_fds() <= before + 2, seconds=10)


def test_forked_processes_rank_at_once_beside_a_live_reward_and_get_their_errors_back(hosted, standin):
    code = f"""
import multiprocessing, tgrpo
reward = tgrpo.TournamentReward()
reward(prompts=["q", "q"], completions=["one", "two"])
with multiprocessing.get_context("fork").Pool(2) as pool:
    print([r.rewards for (r,) in pool.map(tgrpo.rank, [[{group("a")}], [{group("b")}]])])
    try:
        pool.apply(tgrpo.rank, ([{{}}],))
    except tgrpo.InputError as error:
        print(error)
    reward.close()
"""
    rewards, error = script(hosted, WATCHED.format(code)).ends_with(0).out.splitlines()
    assert (json.loads(rewards), error.partition(":")[0]) == ([[0, 1, 0.5]] * 2, "groups[0]")


def test_an_interrupt_reaches_the_caller_and_stops_redis(hosted, standin):
    standin.world.latency["judge"] = 600
    code = f"import tgrpo\ntry:\n    tgrpo.rank([{group()}])\nexcept KeyboardInterrupt:\n    print('caught')"
    heard = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
    process = script(hosted, heard + WATCHED.format(code))
    wait_until(lambda: standin.world.live["judge"])
    process.send_signal(signal.SIGINT)
    assert (process.ends_with(0).out, process.err) == ("caught\n", "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tgrpo.rank(group()), "give a list of dicts"),
        (lambda: tgrpo.rank([group()], {"judge.model": "m"}), "goes in `settings`"),
        (lambda: tgrpo.rank([group()], settings={"reward.schedul": "elo"}), "Did you mean reward.schedule"),
        (lambda: tgrpo.train("nothing"), "no such file or config"),
        (lambda: tgrpo.ask(" "), "The question is empty"),
        (lambda: tgrpo.evaluate("rase"), "Did you mean race"),
        (lambda: tgrpo.evaluate("race"), "tgrpo data prepare"),
    ],
)
def test_bad_input_is_an_input_error_and_costs_nothing(in_process, standin, call, message):
    with pytest.raises(tgrpo.InputError, match=message):
        call()
    assert not standin.world.calls


def test_a_stop_is_typed_crosses_processes_and_the_same_call_continues(in_process, standin):
    standin.world.script["judge"].append(refusal(402))
    with pytest.raises(tgrpo.Stopped, match="balance") as caught:
        tgrpo.rank([group()], settings=QUICK)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert pickle.loads(pickle.dumps(tgrpo.ServiceError(tgrpo.Fault.FATAL, "m"))).fault is tgrpo.Fault.FATAL
    assert tgrpo.rank([group()])[0].rewards == [0, 1, 0.5]
    assert not standin.world.bought_again()


def test_a_call_sees_an_edited_dotenv(in_process, standin, monkeypatch):
    monkeypatch.delenv("TOURNAMENT_JUDGE_MODEL_NAME")
    for name in ("jev-1", "jev-2"):
        Path(".env").write_text(f"TOURNAMENT_JUDGE_MODEL_NAME={name}")
        tgrpo.rank([group(qualities=(0, 1))])
    assert [request.json["model"] for request in standin.world.requests["judge"]] == ["jev-1"] * 2 + ["jev-2"] * 2


def test_evaluate_keeps_what_was_scored_and_never_mixes_two_judges(hosted, standin):
    write_jsonl("test.jsonl", [{"query": f"Why {n}?", "rubrics": ["Is right."]} for n in range(4)])
    code = f"""
import json, tgrpo
def run(limit, **settings):
    settings["policy.base_model"] = "{MODEL}"
    found = tgrpo.evaluate("rubrics", data="test.jsonl", limit=limit, settings=settings)
    print(json.dumps([str(found.folder), len(found.results)]))
run(3), run(1), run(1, **{{"judge.model": "other"}})
"""
    first, smaller, other = map(json.loads, script(hosted, code).ends_with(0).out.splitlines())
    assert (first[1], smaller, other[1], other[0] != first[0]) == (3, [first[0], 1], 1, True)
    assert not standin.world.bought_again()
