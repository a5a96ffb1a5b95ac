"""Seconds a step of 8 questions x 8 rollouts, on simulated services at a tenth of real time."""

import sys

from benchmarks.rig import header, row, seconds_a_step, simulated, train

STEPS, RECIPE_STEPS = 9, 3


def measure(*arguments, **options):
    with simulated(0.1) as workspace:
        workspace.start(*arguments, **options).ends_with(0, seconds=900)
        return seconds_a_step(workspace)


def baseline(*arguments):
    return measure(*arguments, program=[sys.executable, "-m", "benchmarks.baselines"])


def main():
    recipe = baseline("recipe", RECIPE_STEPS, 0)
    header("Staleness", "Recipe's schedule", "Bare loop", "tgrpo", "Speed-up", "Over the bare loop")
    for staleness in (0, 1):
        bare = baseline("bare", STEPS, staleness)
        ours = measure(*train(STEPS, "--set", f"pipeline.max_staleness={staleness}"))
        row(
            staleness,
            f"{recipe:.1f} s",
            f"{bare:.1f} s",
            f"{ours:.1f} s",
            f"{recipe / ours:.1f}x",
            f"{ours / bare - 1:+.0%}",
        )
