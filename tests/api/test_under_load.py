"""Commands with answers of real size, small Redis servers, slow judges, and the ways in which Unix ends things."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from tests.harness import TGRPO, settings, train, wait_until, write_jsonl
from tests.standin import Answer
from tests.standin.world import real_sized, rng_for


def group(number, size=4, text=lambda rng: f"Answer {rng.random()}"):
    return {"query": f"Question {number}?", "answers": [text(rng_for(number, slot)) for slot in range(size)]}


def groups_file(workspace, count, **shape):
    return write_jsonl(workspace.folder / "groups.jsonl", [group(number, **shape) for number in range(count)])


def in_a_shell(workspace, line):
    """Starts a line of bash, in which $T is the command."""
    return workspace.start(line.replace("$T", shlex.join(TGRPO)), program=["bash", "-o", "pipefail", "-c"])


def test_rank_answers_each_line_of_an_open_pipe_and_goes_on_after_a_bad_one(hosted):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*TGRPO, "rank", "-"], cwd=hosted.folder, env=hosted.environment, text=True, **pipes) as rank:

        def reply_to(text):
            print(text, file=rank.stdin, flush=True)
            return json.loads(rank.stdout.readline())

        for number, indent in enumerate((None, 2)):
            assert reply_to(json.dumps(group(number), indent=indent))["answers"] == group(number)["answers"]
        assert "line 11: not valid JSON" in reply_to('{"query": "cut off", ')["error"]
        refused = reply_to('{"id": "mine", "query": "No answers?"}')
        assert (refused["id"], "line 12: give either" in refused["error"]) == ("mine", True)
        out, err = rank.communicate(json.dumps(group(2)) + "\n")
    assert (rank.returncode, json.loads(out)["answers"], json.loads(out)["id"]) == (2, group(2)["answers"], "4")
    assert "2 of 5 lines were not ranked" in err


def test_a_file_is_checked_whole_first_and_its_verdicts_outlast_a_new_name(hosted, standin):
    file = groups_file(hosted, 2)
    first, bought = hosted.run("rank", file).out, standin.world.calls["judge"]
    longer = write_jsonl(hosted.folder / "longer.jsonl", [*map(group, range(3)), {"query": "No answers?"}])
    assert "line 4" in hosted.run("rank", longer, status=2).err
    assert standin.world.calls["judge"] == bought
    assert hosted.run("rank", write_jsonl(longer, map(group, range(3)))).out.startswith(first)
    assert not standin.world.bought_again()


@pytest.mark.slow
def test_real_sized_answers_go_through_a_small_redis(hosted, redis_server):
    redis_server.client.config_set("maxmemory", "25mb")
    redis_server.client.config_set("proto-max-bulk-len", "2mb")
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    hosted.start("worker", "all")
    rank = hosted.run("rank", groups_file(hosted, 30, size=8, text=real_sized))
    assert (len(rank.out.splitlines()), "Redis" in rank.err) == (30, False)


def test_a_token_budget_holds_for_real_sized_answers_and_the_suggested_command_goes_on(hosted, standin):
    def billed():
        return sum(len(json.dumps(asked.json["state"])) // 4 + 31 for asked in standin.world.requests["judge"])

    file = groups_file(hosted, 4, size=8, text=real_sized)
    stopped = hosted.run("rank", file, *settings(budget__max_tokens=50_000), status=3).err
    first = billed()
    assert 30_000 < first <= 50_000
    assert f"{first:,} of budget.max_tokens" in stopped
    hosted.run(*shlex.split(stopped.rpartition("run: tgrpo ")[2]), status=3)
    assert 30_000 < billed() - first <= 50_000
    assert not standin.world.bought_again()


@pytest.mark.parametrize(("drips", "cause"), [(False, "did not answer"), (True, "did not finish it")])
@pytest.mark.slow
def test_a_judge_that_hangs_or_drips_stops_the_run_after_its_patience(hosted, standin, drips, cause):
    standin.world.latency["judge"] = 10_000
    standin.world.intercept["judge"] = lambda _: Answer(" " * 100_000, drips=True) if drips else None
    quick = settings(pipeline__patience_seconds=2, pipeline__timeout_seconds=0.5, pipeline__retry_wait_seconds=0)
    stopped = hosted.run("rank", groups_file(hosted, 1, size=2), *quick, status=3).err
    assert f"{cause} within 0.5 s. If it needs longer, raise pipeline.timeout_seconds" in stopped


@pytest.mark.slow
def test_runs_that_share_a_trainer_never_restore(hosted, standin, redis_server):
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    runs = [hosted.start(*train(3, 1, name=name, pipeline__lease_seconds=30)) for name in "abc"]
    wait_until(lambda: all("No worker" in run.err for run in runs))
    hosted.start("worker", "all")
    assert [len(hosted.metrics(name)) for name, run in zip("abc", runs, strict=True) if run.ends_with(0)] == [3] * 3
    assert len(standin.trio.opened) == 3


@pytest.mark.slow
def test_a_low_limit_on_open_files_lowers_the_slots_and_says_so(hosted, standin):
    standin.world.latency |= {"first_token": 0.05, "search": 0.05, "reader": 0.05}
    arguments = shlex.join(map(str, train(1, 16, 8, pipeline__lease_seconds=30)))
    assert "ulimit -n" in in_a_shell(hosted, f"ulimit -n 256; $T {arguments}").ends_with(0).err
    assert not [name for name in hosted.metrics()[0] if name.startswith("spend/") and name.endswith("_errors")]


@pytest.mark.slow
def test_closed_and_full_streams_end_as_they_do_for_other_tools(hosted):
    file = groups_file(hosted, 12, size=2, text=real_sized)
    cut_short = in_a_shell(hosted, f"$T rank {file} | head -c 10").ends_with(128 + signal.SIGPIPE)
    assert "Stopped" not in cut_short.err
    assert "Traceback" not in cut_short.err
    for silenced in ("2>&-", "2>/dev/full" if sys.platform == "linux" else "2>&-"):
        assert len(in_a_shell(hosted, f"$T rank {file} {silenced}").ends_with(0).out.splitlines()) == 12
    in_a_shell(hosted, f"$T rank {file} >&-").ends_with(0)
    if sys.platform == "linux":
        assert "Standard output cannot" in in_a_shell(hosted, f"$T rank {file} >/dev/full").ends_with(3).err


@pytest.mark.slow
def test_a_hangup_keeps_the_calls_in_flight_and_nohup_ignores_it(hosted, standin):
    standin.world.latency["judge"], file = 0.5, groups_file(hosted, 4)
    heeding = (
        "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
    )
    for program, status in (([sys.executable, "-c", heeding, *TGRPO], 130), (["nohup", *TGRPO], 0)):
        before = standin.world.calls["judge"]
        rank = hosted.start("rank", file, *settings(concurrency__judge=4), program=program)
        wait_until(lambda: standin.world.calls["judge"] > before)  # noqa: B023
        rank.send_signal(signal.SIGHUP)
        rank.ends_with(status)
    assert not standin.world.bought_again()


@pytest.mark.slow
def test_a_run_in_a_read_only_folder_shows_its_status(hosted):
    hosted.run(*train(1, 1))
    for path in (hosted.run_folder(), *hosted.run_folder().iterdir()):
        path.chmod(0o555)
    # Without this capability, root too must keep to permissions.
    as_a_user = "setpriv --bounding-set -dac_override" if shutil.which("setpriv") and os.getuid() == 0 else ""
    assert "finished" in in_a_shell(hosted, f"{as_a_user} $T status run").ends_with(0).out
    hosted.run_folder().chmod(0o755)


def test_control_codes_in_answers_reach_the_terminal_escaped(hosted):
    answers = ["\x9b31m one", "\u202e two"]
    out = hosted.run("rank", write_jsonl(hosted.folder / "a.jsonl", [{"query": "Q?", "answers": answers}])).out
    assert (out.isascii(), json.loads(out)["answers"]) == (True, answers)


def test_a_trainer_that_hangs_stops_the_run(hosted, standin):
    standin.world.latency["save"] = 600
    impatient = "import tgrpo_workers.trainer as t; t._LEAST_SECONDS, t._SLOWEST_TOKENS_A_SECOND = 1, 1e9"
    program = [sys.executable, "-c", f"{impatient}; from tgrpo.cli.main import main; main()"]
    stopped = hosted.start(*train(steps=1, pipeline__patience_seconds=0), program=program).ends_with(3)
    assert ("The trainer did not answer within 1 s" in stopped.err, hosted.metrics()) == (True, [])
