"""The demo on 14 seeds, and through an agent and with two facts on three. Real training: over two hours."""

import json
import os
import tempfile
import time

from benchmarks.rig import header, row
from tests.harness import Workspace
from tgrpo.training.demo.measure import LABELS

SEEDS = {
    "demo": (*range(41, 49), *range(51, 57)),  # it was tuned on others
    "demo-agent": (1, 2, 3),
    "demo-two-facts": (1, 2, 3),
}


def demo(*arguments):
    with tempfile.TemporaryDirectory() as folder, Workspace(folder, torch=True) as workspace:
        started, process = time.monotonic(), workspace.start("demo", "--run-name", "run", *arguments)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, process.err
        results = json.loads((workspace.run_folder() / "held-out.json").read_text())
    return results, f"{time.monotonic() - started:.0f} s", f"{usage.ru_maxrss / 2**20:.1f} GB"


def main():
    names = [name for name in LABELS if name not in ("invented", "not_found")]
    header("Run", *names, "time", "peak memory")
    for config, seed in ((config, seed) for config, seeds in SEEDS.items() for seed in seeds):
        results, *costs = demo("--config", config, "--seed", seed)
        before, after = results["before"], results["after"]
        row(f"{config}, seed {seed}", *(f"{before[name]:.2f} → {after[name]:.2f}" for name in names), *costs)
