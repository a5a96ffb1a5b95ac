"""Tables, and the progress display."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from tgrpo.cli.console import errors, plain

if TYPE_CHECKING:
    from tgrpo.core.schema import Usage
    from tgrpo.evaluation.study import Estimate, Study
    from tgrpo.runtime.accounts import Account
    from tgrpo.runtime.status import Progress, Queue


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Returns a table whose first column holds names, and the rest figures."""
    result = Table(box=None, pad_edge=False)
    for index, column in enumerate(columns):
        result.add_column(plain(column), justify="right" if index else "left", overflow="fold")
    for row in rows:
        result.add_row(*(plain(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row))
    return result


def queue_table(queues: Mapping[str, "Queue"]) -> Table:
    rows = ((role, q.queued, q.running, q.parked, q.workers, q.slots, f"{q.rate:.3g}") for role, q in queues.items())
    return table(("\nQueue", "Waiting", "Running", "Parked", "Workers", "Slots", "Jobs/s"), rows)


def spend_table(spend: Mapping[str, "Usage"]) -> Table:
    fields = {"calls": "Calls", "input_tokens": "Input tokens"}
    fields |= {"cached_tokens": "Of those, cached"} if any(usage.cached_tokens for usage in spend.values()) else {}
    fields |= {"output_tokens": "Output tokens", "errors": "Errors"}
    rows = ((name, *(getattr(usage, field) for field in fields)) for name, usage in sorted(spend.items()))
    return table(("Service", *fields.values()), rows)


def cost_line(cost: float | None, currency: str) -> str:
    if cost is None:
        return "Cost: unknown, since no prices are set."
    return f"Cost of priced services: {cost:,.4f} {currency}"


def account_lines(accounts: Mapping[str, "Account"], currency: str) -> list[str]:
    """Returns nothing if they would only repeat the total."""

    def line(purpose: str, account: "Account") -> str:
        parts = [f"{sum(usage.calls for usage in account.billed.values()):,} calls"]
        parts += [] if account.cost is None else [f"{account.cost:,.4f} {currency}"]
        whole = "" if account.cost is None else f", without which it would cost {account.cost_without_cache:,.4f}"
        hits = f"; {account.cache_hits:,} cache hits{whole}" if account.cache_hits else ""
        return f"{purpose.capitalize()}: {', '.join(parts)}{hits}"

    is_telling = len(accounts) > 1 or any(account.cache_hits for account in accounts.values())
    return [line(*each) for each in accounts.items()] if is_telling else []


def show_study(console: Console, study: "Study", metrics: Sequence[str]) -> None:
    def cell(found: "Estimate | None") -> str:
        if found is None:
            return "-"
        form = ",.0f" if abs(found.mean) >= 100 else ".3f"
        return f"{found.mean:{form}}" + ("" if found.low is None else f" ({found.low:{form}} to {found.high:{form}})")

    found = {(each.variant, each.metric): each for each in study.estimates}
    rows = (
        (re.sub(r" (?=[\w.]+=)", "\n", name), len(runs), *(cell(found.get((name, metric))) for metric in metrics))
        for name, runs in study.variants.items()
    )
    shown = table(("Means, with 95% intervals", "Runs", *(study.labels[name] for name in metrics)), rows)
    shown.columns[0].no_wrap, shown.columns[0].max_width = True, console.width // 2
    console.print(shown)
    for line in (*study.conclusion, *study.notes):
        console.print(plain(line), soft_wrap=True)


class ProgressDisplay:
    """On a terminal, a live bar. Elsewhere, a line in the log twice a minute."""

    def __init__(self) -> None:
        self._live = Live(console=errors, auto_refresh=False, transient=True, redirect_stdout=False)
        self._logged, self._drawn = time.monotonic(), 0.0

    def show(self, progress: "Progress", note: str = "") -> None:
        from tgrpo.core.log import log

        if errors.is_terminal and (time.monotonic() - self._drawn > 0.1 or not progress.total):
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(progress.total or None, progress.done, width=20), plain(str(progress)))
            self._live.start()
            self._live.update(Group(row, plain(note, "dim")), refresh=True)
            self._drawn = time.monotonic()
        elif not errors.is_terminal and time.monotonic() - self._logged > 30:
            log.info(str(progress))
            self._logged = time.monotonic()

    def close(self) -> None:
        self._live.stop()
