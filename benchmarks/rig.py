"""A workspace whose services are the stand-in, in a process of its own."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import httpx

from tests.harness import ROOT, Workspace
from tests.standin import MODEL


@contextmanager
def simulated(time_scale):
    command = [sys.executable, "-m", "tests.standin", str(time_scale)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        environment = json.loads(server.stdout.readline())
        with tempfile.TemporaryDirectory() as folder, Workspace(folder, environment) as workspace:
            workspace.write_questions(2000)
            yield workspace


def server_state(workspace, **changes):
    return httpx.post(f"{workspace.environment['PYTRIO_BASE_URL']}/_state", json=changes, trust_env=False).json()


def train(steps, *more):
    """With the recipe's defaults."""
    return [
        "train",
        "--run-name",
        "run",
        "--base-model",
        MODEL,
        "--swanlab-mode",
        "disabled",
        "--max-steps",
        steps,
        *more,
    ]


def seconds_a_step(workspace):
    """Between optimizer steps, so start-up and the first step are left out."""
    times = server_state(workspace)["update_times"]
    return (times[-1] - times[0]) / (len(times) - 1)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
