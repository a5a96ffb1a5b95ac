"""`tgrpo runs`, `tgrpo status` and `tgrpo report`"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from tgrpo.cli.console import errors, output, plain, print_lines, remark, say, set_up_logging
from tgrpo.cli.display import account_lines, cost_line, queue_table, show_study, spend_table, table
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import JsonOutput, RunsFolder
from tgrpo.cli.pool import show_pool
from tgrpo.core.errors import InputError
from tgrpo.core.text import duration

if TYPE_CHECKING:
    from tgrpo.api.runs import RunOverview

_START_SECONDS = 15


def runs(output_dir: RunsFolder = Path("outputs")) -> None:
    """List the runs, with their state, steps and spend."""
    from tgrpo.api.runs import list_runs

    set_up_logging("text")
    if not (found := list_runs(output_dir)):
        say(f"There are no runs in {output_dir}. Start one with `tgrpo train` or `tgrpo demo`.")
        return
    rows = (
        (
            run.folder.name,
            run.state,
            f"{run.steps_done}/{run.steps}",
            sum(usage.calls for usage in run.spend.values()),
            sum(usage.input_tokens + usage.output_tokens for usage in run.spend.values()),
            "-" if run.cost is None else f"{run.cost:,.4f} {run.currency}",
        )
        for run in found
    )
    output.print(table(("Run", "State", "Steps", "Calls", "Tokens", "Priced cost"), rows))


def status(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's name or folder.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow it. Ctrl-C leaves the work running.")] = False,
    as_json: JsonOutput = False,
    output_dir: RunsFolder = Path("outputs"),
) -> None:
    """Show the pool of workers, or one run, and what is holding the work back."""
    from tgrpo.api.runs import overview

    if run is None:
        return show_pool(watch=watch, as_json=as_json)
    set_up_logging("text")
    look = partial(overview, run, output_dir)
    if watch:
        with suppress(KeyboardInterrupt):
            _follow(look, as_json=as_json)
    if as_json:
        return print_lines([look().as_json()])
    for part in _status_of(look()):
        output.print(part, soft_wrap=isinstance(part, Text))
    return None


def _follow(look: Callable[[], "RunOverview"], *, as_json: bool) -> None:
    """On a terminal it redraws the status. Elsewhere it prints a line for each step."""
    told, begun = None, time.monotonic()
    while time.monotonic() - begun < _START_SECONDS:  # the run may have been started a moment ago
        with suppress(InputError):
            if (found := look()).state == "running" or found.status:
                break
        time.sleep(0.5)
    with Live(console=output, auto_refresh=False, transient=True) if output.is_terminal else nullcontext() as live:
        while (found := look()).state == "running":
            if as_json:
                print_lines([found.as_json()])
            elif live:
                live.update(Group(*_status_of(found)), refresh=True)
            elif told != (told := found.steps_done):
                limit = f" Limited by {found.status.bottleneck}" if found.status and found.status.bottleneck else ""
                say(f"{found.folder}: running, {found.steps_done} of {found.steps} steps committed.{limit}")
            time.sleep(1)


def _status_of(found: "RunOverview") -> Iterator[RenderableType]:
    yield plain(f"{found.folder}: {found.state}, {found.steps_done} of {found.steps} steps committed", "bold")
    if found.state == "running" and (latest := found.status):
        yield plain(str(latest.progress))
        if (age := time.time() - latest.time) > 5:
            yield plain(f"This is {duration(age)} old: the coordinator is starting, or frozen.", "yellow")
        yield queue_table(latest.queues)
        yield from (plain(f"{worker} is set aside. {cause}", "yellow") for worker, cause in latest.set_aside.items())
        yield plain(f"\nLimited by {latest.bottleneck or 'nothing just now.'}")
    elif found.state == "stopped":
        yield plain((found.status and found.status.stopped) or "The coordinator ended without a word.")
        yield plain(f"All finished work is kept. To continue, run: {found.command_to_continue}")
    if found.best:
        yield plain(found.best)
    yield plain("")
    yield spend_table(found.spend)
    yield plain(cost_line(found.cost, found.currency + found.unpriced))
    yield from map(plain, account_lines(found.accounts, found.currency))


def view(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[FOLDER]", help="The folder that holds runs, or one run.", show_default="outputs"),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8765,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a key.")] = "127.0.0.1",
    api_key: Annotated[str, typer.Option(help="What the page must be given.", show_default="TGRPO_VIEW_KEY")] = "",
) -> None:
    """Show runs live in the browser, down to each match and token."""
    from tgrpo.api import view as api

    usual_key, drain = start().environment.tgrpo_view_key.get_secret_value(), asyncio.Event()
    run_async(api.view(folder, host, port, api_key or usual_key, drain, remark), drain.set)


def report(
    names: Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs' names or folders.")],
    step: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="Include this step's groups, with their tokens. May be repeated."),
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each variant's means and intervals.")] = None,
    differences: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the differences between variants, as CSV.")
    ] = None,
    output_dir: RunsFolder = Path("outputs"),
) -> None:
    """Write a run's report.html, or compare the variants of several runs. They may still be running."""
    from tgrpo.api import report as api

    set_up_logging("text")
    written = api.report(names, output_dir, step or [], csv, differences)
    if names[1:]:
        show_study(errors, written.study, api.shown_metrics(written.study))
    for file in written.files:
        remark(f"Wrote {file}")
    say(str(written.page))
