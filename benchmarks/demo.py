"""The demo on seeds 0, 1 and 2, and a supervised control. This is real training: about 20 minutes on two cores."""

import json
import os
import statistics
import tempfile
import time

from benchmarks.rig import header, row
from tests.harness import Workspace
from tgrpo.demo.measure import LABELS


def demo(*arguments):
    with tempfile.TemporaryDirectory() as folder, Workspace(folder, torch=True) as workspace:
        started, process = time.monotonic(), workspace.start("demo", "--run-name", "run", *arguments)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, process.err
        results = json.loads((workspace.run_folder() / "held-out.json").read_text())
    return results, f"{time.monotonic() - started:.0f} s", f"{usage.ru_maxrss / 2**20:.1f} GB"


def main():
    header("Run", *LABELS, "time", "peak memory")
    gains = []
    for seed in (0, 1, 2):
        results, *costs = demo("--seed", seed)
        before, after = results["before"], results["after"]
        row(f"Seed {seed}", *(f"{before[name]:.2f} → {after[name]:.2f}" for name in LABELS), *costs)
        gains.append(after["recall"] - before["recall"])
    results, *costs = demo("--max-steps", 0, "--set", "warm_start.path=datasets/demo/correct-answers.jsonl")
    row("Supervised control, no RL", *(f"{results['after'][name]:.2f}" for name in LABELS), *costs)
    print(f"\nMean gain in recall: {statistics.fmean(gains):+.2f}")
