"""`tgrpo audit`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tgrpo.cli.console import output, say
from tgrpo.cli.display import table
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import Assignments, JsonOutput, RunName, RunsFolder

if TYPE_CHECKING:
    from tgrpo.api.audit import AuditReport


def audit(
    run: RunName,
    swap: Annotated[bool, typer.Option("--swap", help="Pay to replay a sample of matches in the other order.")] = False,
    judge: Annotated[
        str, typer.Option(metavar="BACKEND:MODEL", help="Pay to replay a sample under another judge.")
    ] = "",
    sample: Annotated[int, typer.Option(min=1, help="Matches to replay.")] = 100,
    length_bias: Annotated[
        int, typer.Option(min=0, metavar="PROMPTS", help="Pay for the length studies on this many prompts.")
    ] = 0,
    as_json: JsonOutput = False,
    output_dir: RunsFolder = Path("outputs"),
    assignments: Assignments = None,
) -> None:
    """Is the judge any good, and would fewer matches do? Free, unless a flag says otherwise."""
    from tgrpo.api.audit import audit_run

    invocation = start(None, assignments)
    report = run_async(
        audit_run(invocation, run, output_dir, swap=swap, judge=judge, sample=sample, length_prompts=length_bias)
    )
    if as_json:
        from tgrpo.files import json_document

        print(json_document(report.audit.model_dump() | {"studies": report.studies}).decode(), end="")
    else:
        _show(report)


def _show(report: "AuditReport") -> None:
    found = report.audit
    say(f"{found.verdicts:,} verdicts in {found.groups} groups", "bold")
    output.print(table(("", "Share (99% interval)"), report.shares))
    if found.alternatives:
        rows = ((option.label, option.calls, f"{option.agreement:.2f}") for option in found.alternatives)
        output.print(table(("\nCheaper schedule", "Calls", "Agreement"), rows))
    for title, figures in report.studies.items():
        output.print(table((f"\n{title}", ""), ((name, f"{value:.3g}") for name, value in figures.items())))
    say()
    for finding in found.findings:
        say(finding, "yellow")
    if report.shows_no_fault:
        say("No position bias, length bias or inconsistency is shown.")
    say(found.recommendation)
