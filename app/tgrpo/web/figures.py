"""Bar and line charts of rubric scores across runs and steps, as PDF and PNG."""

import io
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tgrpo.core.ownership import check_replaceable, write_output
from tgrpo.evaluation.selection import Selection

_COLOURS = ("#2f5fd0", "#d9771a", "#17876a", "#a23fb0", "#c23a4b", "#6b7280", "#0e8fb3", "#8a6d1f")
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#c9ced6",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "xtick.color": "#5b6472",
    "ytick.color": "#5b6472",
    "ytick.left": False,
}
_NAMES, _SUFFIXES = ("test", "validation"), ("pdf", "png")


def check_figures(folder: Path) -> None:
    """Raises if the charts would replace files of the user's. An earlier release's lie beside its results."""
    has_results = any(b'"chosen_step"' in file.read_bytes() for file in folder.glob("*/results.json"))
    for name, suffix in product(_NAMES, _SUFFIXES):
        check_replaceable(folder / f"{name}.{suffix}", lambda _: has_results)


def write_figures(selections: Sequence[Selection], folder: Path) -> list[Path]:
    """Writes the test and the validation chart, each with a panel for each judge."""
    judges, written = list(selections[0].test), []
    with matplotlib.rc_context(_STYLE):
        for name in _NAMES:
            figure = Figure(figsize=(4.8 * len(judges), 3.4), layout="constrained")
            for judge, axes in zip(judges, figure.subplots(1, len(judges), sharey=True, squeeze=False)[0], strict=True):
                axes.set(title=judge, ylabel=f"{name.capitalize()} score")
                for index, selection in enumerate(selections):
                    colour = _COLOURS[index % len(_COLOURS)]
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
            for suffix in _SUFFIXES:
                figure.savefig(image := io.BytesIO(), format=suffix, dpi=150)
                written.append(folder / f"{name}.{suffix}")
                write_output(written[-1], image.getvalue())
    return written
