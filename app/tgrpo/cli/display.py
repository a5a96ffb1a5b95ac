"""The progress display, and tables of a status."""

from collections.abc import Iterable, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table

from tgrpo.cli.console import plain
from tgrpo.jobs.status import Progress, Status
from tgrpo.records import Usage
from tgrpo.text import duration


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> Table:
    """The first column holds names, and the rest figures."""
    result = Table(box=None, pad_edge=False, title=plain(title, "bold") if title else None, title_justify="left")
    for index, column in enumerate(columns):
        result.add_column(plain(column), justify="right" if index else "left", overflow="fold")
    for row in rows:
        result.add_row(*(plain(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row))
    return result


def progress_line(progress: Progress) -> str:
    count = f"{int(progress.done)}/{progress.total:g} {progress.unit}" if progress.total else ""
    left = "" if progress.seconds_left is None else f"about {duration(progress.seconds_left)} left"
    return " | ".join(filter(None, (count, progress.phase, left)))


def live_view(status: Status) -> RenderableType:
    progress = status.progress
    row = Table.grid(padding=(0, 1))
    row.add_row(ProgressBar(progress.total or None, progress.done, width=20), plain(progress_line(progress)))
    return Group(row, plain(status.bottleneck, "dim"))


def spend_table(spend: Mapping[str, Usage]) -> Table:
    rows = ((name, u.calls, u.input_tokens, u.output_tokens, u.errors) for name, u in sorted(spend.items()))
    return table(("Service", "Calls", "Input tokens", "Output tokens", "Errors"), rows)


def cost_line(cost: float | None, currency: str) -> str:
    return (
        "Cost: unknown, since no prices are set."
        if cost is None
        else f"Cost of priced services: {cost:,.4f} {currency}"
    )
