"""How well each schedule's advantages follow true quality, against judge calls. A simulation."""

import asyncio
import random
import statistics

import matplotlib
from matplotlib.figure import Figure

from benchmarks.rig import header, row
from tests.harness import ROOT
from tests.simulation import noisy_judge, simulate
from tgrpo.report.charts import COLOURS, STYLE
from tgrpo.rewards.signal import judged
from tgrpo.rewards.tournament import tournament_rewards
from tgrpo.settings.config import RewardSettings

GROUPS = 500
JUDGES = {"sharp": 0.2, "typical": 0.7, "noisy": 2.0}  # the noise, in log odds
SCHEDULES = {
    "round_robin": [{}, {"both_orders": True}],
    "knockout": [{"repeats": repeats} for repeats in (1, 2, 3, 4)],
    "elo": [{}],
    "sparse": [{"matches": matches} for matches in (8, 12, 16, 20)],
}


async def fidelity(settings, noise):
    """Mean calls, and the mean correlation. A group without signal counts as 0."""
    draws, calls, correlations = random.Random(0), [], []
    for seed in range(GROUPS):
        qualities = {str(slot): draws.gauss(0, 1) for slot in range(8)}
        matches, rematch = await simulate(settings, list(qualities), noisy_judge(qualities, seed, noise=noise), seed)
        rewards = tournament_rewards(settings, list(qualities), matches, rematch)
        calls.append(len(judged(matches)) + bool(rematch))
        correlations.append(statistics.correlation(list(qualities.values()), rewards) if len(set(rewards)) > 1 else 0)
    return statistics.fmean(calls), statistics.fmean(correlations)


def main():
    header("Schedule", "Verdicts", "Calls", *JUDGES)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(10.5, 3.6), layout="constrained")
        panels = figure.subplots(1, 3, sharey=True)
        for (schedule, variants), colour in zip(SCHEDULES.items(), COLOURS, strict=False):
            for verdicts in ("hard", "soft"):
                options = [RewardSettings(schedule=schedule, verdicts=verdicts, **variant) for variant in variants]
                points = [[asyncio.run(fidelity(option, noise)) for noise in JUDGES.values()] for option in options]
                for results in points:
                    row(schedule, verdicts, f"{results[1][0]:.0f}", *(f"{value:.2f}" for _, value in results))
                style = {
                    "linestyle": "-" if verdicts == "soft" else ":",
                    "markerfacecolor": colour if verdicts == "soft" else "white",
                }
                for axes, line in zip(panels, zip(*points, strict=True), strict=True):
                    axes.plot(
                        *zip(*line, strict=True), marker="o", color=colour, label=f"{schedule}, {verdicts}", **style
                    )
        for axes, name in zip(panels, JUDGES, strict=True):
            axes.set(title=f"Simulated {name} judge", xlabel="Judge calls for 8 answers")
        panels[0].set_ylabel("Correlation of advantage with quality")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
        figure.savefig(ROOT / "docs/images/fidelity.png", dpi=120)
