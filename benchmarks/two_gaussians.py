"""TournO's synthetic experiment: can a tiny pointwise or pairwise model learn a preference with two scales?

Points come from two Gaussians in 10 dimensions. Any point of the second beats any of the first, and within one
the point nearer its centre wins. Unlike in the original, test pairs come in both orders.
"""

import statistics

import matplotlib
import torch
from matplotlib.figure import Figure

from benchmarks.rig import header, row
from tests.harness import ROOT
from tgrpo.web.figures import COLOURS, STYLE

DIMENSIONS, HIDDEN, SEPARATION, RUNS = 10, 5, 2.0, 5
VARIANCES = torch.tensor([[2.0] * 5 + [0.3] * 5, [0.3] * 5 + [2.0] * 5])


def pairs(direction, clusters):
    """For clusters of shape (n, 2): the points, and whether the first of each pair wins."""
    offsets = torch.randn(*clusters.shape, DIMENSIONS)
    points = (clusters[..., None] - 0.5) * SEPARATION * direction + offsets * VARIANCES[clusters].sqrt()
    merit = 1000 * clusters - offsets.norm(dim=-1)
    return points, (merit[:, 0] > merit[:, 1]).float()


def logits(kind, network, points):
    if kind == "pointwise":
        return (network(points[:, 0]) - network(points[:, 1]))[:, 0]
    return (network(points.flatten(1)) - network(points.flip(1).flatten(1)))[:, 0] / 2


def accuracies(kind, seed):
    torch.manual_seed(seed)
    direction = torch.nn.functional.normalize(torch.randn(DIMENSIONS), dim=0)
    points, wins = pairs(direction, torch.randint(2, (50_000, 2)))
    one = torch.randint(2, (5000, 1))
    tests = [pairs(direction, torch.cat([one, other], 1)) for other in (1 - one, one)]
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    width = DIMENSIONS * (1 if kind == "pointwise" else 2)
    network = torch.nn.Sequential(linear(width, HIDDEN), relu(), linear(HIDDEN, HIDDEN), relu(), linear(HIDDEN, 1))
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(30):
        for batch in torch.randperm(len(wins)).split(512):
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(
                logits(kind, network, points[batch]), wins[batch]
            ).backward()
            optimizer.step()
    return [float(((logits(kind, network, x) > 0) == y).float().mean()) for x, y in tests]


def main():
    torch.set_num_threads(1)
    tests = ("Across clusters", "Within a cluster")
    header("Model", *tests)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(5.2, 3), layout="constrained")
        axes = figure.subplots()
        for index, kind in enumerate(("pointwise", "pairwise")):
            columns = list(zip(*(accuracies(kind, seed) for seed in range(RUNS)), strict=True))
            means, spreads = [statistics.fmean(c) for c in columns], [statistics.stdev(c) for c in columns]
            row(kind, *(f"{mean:.3f} ± {spread:.3f}" for mean, spread in zip(means, spreads, strict=True)))
            axes.bar(
                [x + 0.36 * index - 0.18 for x in (0, 1)],
                means,
                0.34,
                yerr=spreads,
                color=COLOURS[index],
                capsize=3,
                label=kind,
            )
        axes.axhline(0.5, color="#8a93a1", linestyle="--", linewidth=1)
        axes.set(xticks=(0, 1), xticklabels=tests, ylim=(0, 1), ylabel="Accuracy on synthetic pairs")
        axes.legend(frameon=False)
        figure.savefig(ROOT / "docs/images/two-gaussians.png", dpi=120)
