"""`tgrpo runs`, `tgrpo status` and `tgrpo report`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from tgrpo.cli.console import output, say, set_up_logging
from tgrpo.cli.display import cost_line, progress_line, spend_table, table
from tgrpo.cli.options import RunName, RunsFolder
from tgrpo.text import duration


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
    output.print(table(("Run", "State", "Steps", "Calls", "Tokens", "Cost"), rows))


def status(run: RunName, output_dir: RunsFolder = Path("outputs")) -> None:
    """Progress, queues, workers, spend, and what is holding the run back."""
    from tgrpo.api.runs import overview

    found = overview(run, output_dir)
    say(f"{found.folder}: {found.state}, {found.steps_done} of {found.steps} steps committed", "bold")
    if found.state == "running" and (latest := found.status):
        say(progress_line(latest.progress))
        if (age := time.time() - latest.time) > 5:
            say(f"This is {duration(age)} old: the coordinator is starting, or frozen.", "yellow")
        rows = ((role, q.queued, q.running, q.parked, q.workers, q.slots) for role, q in latest.queues.items())
        output.print(table(("\nQueue", "Waiting", "Running", "Parked", "Workers", "Slots"), rows))
        say(f"\nLimited by {latest.bottleneck or 'nothing just now.'}")
    elif found.state == "stopped":
        say((found.status and found.status.stopped) or "The coordinator ended without a word.")
        say(f"All finished work is kept. To continue, run: {found.command_to_continue}")
    say()
    output.print(spend_table(found.spend))
    say(cost_line(found.cost, found.currency))


def report(
    run: RunName,
    step: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Include this step's groups for certain. May be repeated.")
    ] = None,
    output_dir: RunsFolder = Path("outputs"),
) -> None:
    """Write report.html in a run's folder, also while it is running."""
    from tgrpo.api import runs

    say(str(runs.report(run, output_dir, step or [])))
