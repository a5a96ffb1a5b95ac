"""Fifty seeded schedules of faults, each compared with an undisturbed run."""

import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.chaos import schedule, survive

SEEDS = range(50)


def attempt(seed):
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = survive(seed, Path(folder))
            print(f"Seed {seed} came through.", flush=True)
            return result
        except Exception:
            print(f"Seed {seed} failed: {schedule(seed)}\n{traceback.format_exc()[-3000:]}", flush=True)
            return None


def main():
    with ProcessPoolExecutor(3) as pool:
        results = dict(zip(SEEDS, pool.map(attempt, SEEDS), strict=True))
    passed = {seed: result for seed, result in results.items() if result}
    faults, steps = sum(len(schedule(seed)) for seed in passed), sum(steps for steps, _ in passed.values())
    print(f"{len(passed)} of {len(SEEDS)} runs came through unchanged: {faults} faults over {steps} steps.")
    print(f"Calls paid for again: {dict(sum((again for _, again in passed.values()), Counter()))}")
    if len(passed) < len(SEEDS):
        sys.exit(1)
