"""What the commands add over the API: listing runs, continuing one by name, and starting quickly."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.harness import TGRPO, train, wait_until
from tests.standin.world import refusal
from tgrpo.core import registry


@pytest.mark.slow
def test_a_stopped_run_is_listed_and_continues_by_its_name_alone(hosted, standin):
    assert "no runs" in hosted.run("runs").out
    (hosted.folder / "datasets/train.jsonl").rename(hosted.folder / "mine.jsonl")
    standin.world.intercept["judge"] = lambda request: b"topic 1?" in request.body and refusal(401)
    elsewhere = ("--output-dir", "my runs")
    hosted.run(*train(steps=2, questions=1, prices__judge__call=1), "--data", "mine.jsonl", *elsewhere, status=3)
    assert hosted.run("runs", *elsewhere).out.splitlines()[1].split()[:3] == ["run", "stopped", "1/2"]

    standin.world.intercept.clear()
    hint = hosted.run("status", "my runs/run").out.partition("run: tgrpo ")[2].splitlines()[0]
    hosted.run(*shlex.split(hint))
    hosted.run("train", "--run-name", "run", *elsewhere, "--max-steps", 3)
    name, state, steps, *_, cost, _ = hosted.run("runs", *elsewhere).out.splitlines()[1].split()
    assert (name, state, steps, float(cost)) == ("run", "finished", "3/3", standin.world.calls["judge"])
    assert not standin.world.bought_again()
    error = hosted.run("train", "--run-name", "run", *elsewhere, "--group-size", 2, status=2).err
    assert "rollout.group_size: was 4, now 2" in error


def test_two_ranks_of_standard_input_run_at_once(hosted, standin):
    standin.world.latency["judge"] = 600
    line = json.dumps({"query": "q", "answers": ["a", "b"]})
    piped = ["sh", "-c", 'line=$1; shift; exec "$@" <<END\n$line\nEND', "sh", line, *TGRPO]
    slow = hosted.start("rank", "-", program=piped)
    wait_until(lambda: standin.world.live["judge"])
    standin.world.latency["judge"] = 0
    assert json.loads(hosted.start("rank", "-", program=piped).ends_with(0).out)["requests"] == 2
    assert slow.poll() is None


@pytest.mark.parametrize("command", [[], ["train"], ["eval", "score"]])
def test_help_imports_nothing_heavy(command):
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", *TGRPO[1:], *command, "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in shown.stderr.splitlines()}
    assert ("Usage: tgrpo" in shown.stdout, "typer" in imported) == (True, True)
    assert command or re.findall(r"^(\w+):$", shown.stdout, re.MULTILINE)[1:3] == ["Start", "Train"]
    assert command or "pydantic" not in imported  # typer itself loads it to read a subcommand's options
    assert not imported & {"numpy", "httpx", "redis", "arq", "structlog", "torch", "tgrpo_workers"}


@pytest.mark.parametrize("table", registry.TABLES)
def test_every_line_of_the_registry_leads_somewhere(table):
    assert all(registry.load(table, name) for name in registry.names(table))
