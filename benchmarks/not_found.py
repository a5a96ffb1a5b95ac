"""Whether support teaches the real local model to stop inventing. Real training: about half an hour on two cores."""

from itertools import product

from benchmarks.demo import demo
from benchmarks.rig import header, row
from tests.harness import settings


def main():
    header("Run", "Invents, without a page", "Exact, with a page", "Time")
    for (name, flags), seed in product((("support", ()), ("control", settings(reward__support_weight=0))), (1, 2, 3)):
        results, seconds, _ = demo("--config", "demo-not-found", "--seed", seed, *flags)
        cells = (f"{results['before'][key]:.2f} → {results['after'][key]:.2f}" for key in ("invented", "exact"))
        row(f"{name}, seed {seed}", *cells, seconds)
