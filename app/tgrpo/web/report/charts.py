"""Line charts as inline SVG, drawn by matplotlib."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Steps = Mapping[int, Mapping[str, float]]
COLOURS = ("#2f5fd0", "#d9771a", "#17876a", "#a23fb0", "#c23a4b", "#6b7280", "#0e8fb3", "#8a6d1f")
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tgrpo",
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


@dataclass(frozen=True)
class Chart:
    """A drawn chart, with the texts that go around it."""

    title: str
    note: str
    legend: list[tuple[str, str]]  # label and colour
    svg: str


def line_chart(
    title: str, note: str, steps: Steps, series: Mapping[str, str], *, share: bool = False, keeps_colours: bool = False
) -> Chart | None:
    """Draws metrics over steps.

    `series` gives each metric's label. A metric with `_low` and `_high` beside it gets a band, and a line at 0.5.
    With `keeps_colours`, a series without values still takes up its colour.
    """
    present = {name: label for name, label in series.items() if any(name in metrics for metrics in steps.values())}
    if not present:
        return None
    order = list(series if keeps_colours else present)
    legend = [(label, COLOURS[order.index(name) % len(COLOURS)]) for name, label in present.items()]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(4.4, 2.2), layout="constrained")
        axes = figure.subplots()
        for name, (_, colour) in zip(present, legend, strict=True):
            xs = [step for step, metrics in steps.items() if name in metrics]
            marker = "o" if len(xs) <= 30 else ""
            axes.plot(xs, [steps[x][name] for x in xs], color=colour, linewidth=1.6, marker=marker, markersize=3.5)
            if banded := [x for x in xs if f"{name}_low" in steps[x]]:
                low, high = ([steps[x][f"{name}_{side}"] for x in banded] for side in ("low", "high"))
                axes.vlines(banded, low, high, color=colour, alpha=0.3, linewidth=5)
                axes.axhline(0.5, color="#8a93a1", linewidth=1, linestyle="--")
        axes.set_ylim((-0.04, 1.04) if share else (min(0, axes.get_ylim()[0]), axes.get_ylim()[1] * 1.08))
        axes.xaxis.set_major_locator(MaxNLocator(nbins=7, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(nbins=4, steps=[1, 2, 2.5, 5, 10]))
        drawn = io.StringIO()
        figure.savefig(
            drawn, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    svg = drawn.getvalue()
    svg = re.sub(r"<defs>\s*<style.*?</defs>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
    return Chart(title, note, legend, svg)
