"""A study's two figures, as PDF and PNG: each variant's score, and its curve over the steps."""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tgrpo.core.ownership import write_output
from tgrpo.evaluation.study import Estimate, Study

# The first six are Okabe and Ito's, which the colour-blind can tell apart. Later ones have another dash and marker.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#7f4f24", "#aa44dd", "#004d40"),
)
_DASHES, _MARKERS, _GREY = ("-", "--", ":", "-."), "os^Dv", "#666666"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "pdf.fonttype": 42,  # journals refuse the usual Type 3
    "text.parse_math": False,
}
_MOST_BANDS, _MOST_MARKERS, _NAME_WIDTH = 4, 12, 44


def _look(number: int) -> dict[str, Any]:
    colour, turn = _COLOURS[number % len(_COLOURS)], number // 6
    return {"color": colour, "linestyle": _DASHES[turn % len(_DASHES)], "marker": _MARKERS[turn % len(_MARKERS)]}


def _names(study: Study) -> list[str]:
    return [textwrap.fill(name, _NAME_WIDTH, break_on_hyphens=False) for name in study.variants]


def _estimates(study: Study, metric: str) -> list[tuple[int, Estimate]]:
    """Returns each with its variant's number."""
    return [(list(study.variants).index(each.variant), each) for each in study.estimates if each.metric == metric]


def _bars(axes: Axes, study: Study, metric: str, start_row: int) -> None:
    for row, each in _estimates(study, metric):
        axes.barh(row, each.mean, 0.66, color=_look(row)["color"], alpha=0.55)
        if each.low is not None and each.high is not None:
            axes.plot([each.low, each.high], [row, row], color="black", linewidth=1, marker="|", clip_on=False)
        axes.plot(
            each.seeds, [row] * each.runs, "o", color="white", mec="black", mew=0.6, markersize=3.5, clip_on=False
        )
    if metric in study.starts:
        axes.barh(start_row, study.starts[metric], 0.66, color=_GREY, alpha=0.4)
    if axes.dataLim.x0 >= 0:
        axes.set_xlim(left=0)
    axes.set_xlabel(textwrap.fill(study.labels[metric], 32))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")


def scores_figure(study: Study, metrics: Sequence[str]) -> Figure:
    """A bar is a variant's mean, a line its 95% interval, and a dot one seed."""
    names = [*_names(study), *["before training"] * any(metric in study.starts for metric in metrics)]
    row = 0.14 + 0.15 * max(name.count("\n") + 1 for name in names)
    margin = 0.075 * max(len(line) for name in names for line in name.splitlines())
    figure = Figure(figsize=(margin + 2.5 * len(metrics) + 0.3, 0.8 + row * len(names)), layout="constrained")
    for metric, axes in zip(metrics, figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0], strict=True):
        _bars(axes, study, metric, len(names) - 1)
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
    return figure


def curves_figure(study: Study, metrics: Sequence[str]) -> Figure:
    """A line is a variant's mean. With few variants, a band goes from its lowest seed to its highest."""
    names, width, lines = _names(study), max(3.3 * len(metrics), 5.5), {}
    longest = max(len(line) for name in names for line in name.splitlines())
    columns = max(min(int(width / (0.07 * longest + 0.75)), len(names)), 1)
    legend = math.ceil(len(names) / columns) * (0.07 + 0.15 * max(name.count("\n") + 1 for name in names))
    figure = Figure(figsize=(width, 2.9 + legend), layout="constrained")
    for metric, axes in zip(metrics, figure.subplots(1, len(metrics), squeeze=False)[0], strict=True):
        for number, each in ((number, each) for number, each in _estimates(study, metric) if each.curve):
            steps, means, lows, highs = zip(*each.curve, strict=True)
            every = math.ceil(len(steps) / _MOST_MARKERS)
            (lines[number],) = axes.plot(steps, means, **_look(number), linewidth=1.3, markersize=3, markevery=every)
            if len(names) <= _MOST_BANDS:
                axes.fill_between(steps, lows, highs, color=_look(number)["color"], alpha=0.13, linewidth=0)
        axes.set(xlabel="Step", ylabel=textwrap.fill(study.labels[metric], 32))
        axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
        axes.grid(axis="y")
    handles, labels = [lines[number] for number in sorted(lines)], [names[number] for number in sorted(lines)]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, handlelength=3)
    return figure


def write_figure(
    draw: Callable[[Study, Sequence[str]], Figure], study: Study, metrics: Sequence[str], stem: Path
) -> list[Path]:
    """Writes a figure with a panel for each metric, or none if there are none."""
    written = [stem.with_name(stem.name + suffix) for suffix in (".pdf", ".png") if metrics]
    with matplotlib.rc_context(_STYLE):
        for file in written:
            undated = {"CreationDate": None} if file.suffix == ".pdf" else {}
            draw(study, metrics).savefig(image := io.BytesIO(), format=file.suffix[1:], dpi=300, metadata=undated)
            write_output(file, image.getvalue())
    return written
