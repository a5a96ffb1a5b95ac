"""Round robin, knockout and pointwise rewards on the demo's world, on three seeds. Real training: about 25 minutes.

The runs stay in outputs/methods, so the same command continues them.
"""

from itertools import product
from pathlib import Path

from tests.harness import Workspace

METHODS = {
    "round-robin": [],
    "knockout": ["--set", "reward.schedule=knockout"],
    "pointwise": ["--set", "reward.method=pointwise"],
}
SEEDS = (21, 22, 23)


def main():
    with Workspace(Path("outputs/methods").resolve(), torch=True) as workspace:
        names = []
        for seed, (method, changes) in product(SEEDS, METHODS.items()):
            names.append(f"{method}-{seed}")
            workspace.start("demo", "--seed", seed, "--run-name", names[-1], *changes).ends_with(0, seconds=3600)
        print(workspace.run("report", *names, "--csv", "means.csv", "--differences", "differences.csv").err)
