"""Round robin, knockout and pointwise rewards on the demo's world, on three seeds. Real training: about half an hour.

The runs stay in outputs/methods, so the same command continues them.
"""

from itertools import product
from pathlib import Path

from tests.harness import Workspace, settings

METHODS = {
    "round-robin": [],
    "knockout": ["--set", "reward.schedule=knockout"],
    "pointwise": ["--set", "reward.method=pointwise"],
}
# Harder than the demo, so that a better method can show: fewer steps, and a warm start of a few random examples.
HARDER = settings(
    run__max_steps=16,
    rollout__max_turn_tokens=56,
    warm_start__epochs=2,
    warm_start__path="datasets/demo/one-fact/warm-start.jsonl",
    optimizer__learning_rate=3e-4,
    optimizer__beta1=0.9,
    optimizer__mini_batches=4,
)
SEEDS = (11, 12, 13)


def main():
    with Workspace(Path("outputs/methods").resolve(), torch=True) as workspace:
        names = []
        for seed, (method, changes) in product(SEEDS, METHODS.items()):
            names.append(f"{method}-{seed}")
            workspace.start("demo", "--seed", seed, "--run-name", names[-1], *HARDER, *changes).ends_with(
                0, seconds=3600
            )
        print(workspace.run("report", *names, "--csv", "means.csv", "--differences", "differences.csv").err)
