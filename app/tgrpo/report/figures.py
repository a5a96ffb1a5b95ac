"""Bar and line charts of rubric scores across runs and steps, as PDF and PNG."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tgrpo.benchmarks.selection import Selection
from tgrpo.report.charts import COLOURS, STYLE


def write_figures(selections: Sequence[Selection], folder: Path) -> list[Path]:
    """Writes the test and the validation chart, each with a panel for each judge."""
    judges, written = list(selections[0].test), []
    with matplotlib.rc_context(STYLE):
        for name in ("test", "validation"):
            figure = Figure(figsize=(4.8 * len(judges), 3.4), layout="constrained")
            for judge, axes in zip(judges, figure.subplots(1, len(judges), sharey=True, squeeze=False)[0], strict=True):
                axes.set(title=judge, ylabel=f"{name.capitalize()} score")
                for index, selection in enumerate(selections):
                    colour = COLOURS[index % len(COLOURS)]
                    if name == "test":
                        label, tested = f"{selection.run}\nstep {selection.chosen_step}", selection.test[judge]
                        axes.bar(label, tested.mean, 0.6, yerr=tested.error, color=colour, capsize=4)
                    else:
                        by_step = selection.validation[judge]
                        means, errors = zip(*((score.mean, score.error) for score in by_step.values()), strict=True)
                        axes.errorbar(
                            list(by_step), means, errors, color=colour, marker="o", capsize=3, label=selection.run
                        )
                if name == "validation":
                    axes.set_xlabel("Step")
                    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
                    axes.legend(frameon=False)
            for suffix in ("pdf", "png"):
                written.append(folder / f"{name}.{suffix}")
                figure.savefig(written[-1], dpi=150)
    return written
