"""`tgrpo audit`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tgrpo.cli.console import output, say
from tgrpo.cli.display import table
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import Assignments, ConfigName, JsonOutput, RunsFolder
from tgrpo.core.errors import InputError

if TYPE_CHECKING:
    from tgrpo.api.audit import AuditReport
    from tgrpo.session.configuring import Invocation
    from tgrpo.session.label_audit import LabelAudit


def audit(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's name or folder.")] = None,
    labels: Annotated[
        Path | None,
        typer.Option(help="Pay to judge your own labelled answers, and see which schedule agrees with you."),
    ] = None,
    swap: Annotated[bool, typer.Option("--swap", help="Pay to replay a sample of matches in the other order.")] = False,
    judge: Annotated[
        str, typer.Option(metavar="BACKEND:MODEL", help="Pay to replay a sample, or the labels, under another judge.")
    ] = "",
    sample: Annotated[int, typer.Option(min=1, help="Matches to replay.")] = 100,
    length_bias: Annotated[
        int, typer.Option(min=0, metavar="PROMPTS", help="Pay for the length studies on this many prompts.")
    ] = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="With --labels: count the calls, and pay for nothing.")
    ] = False,
    as_json: JsonOutput = False,
    output_dir: RunsFolder = Path("outputs"),
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Is the judge any good, and would fewer matches do? Free, unless a flag says otherwise."""
    from tgrpo.api.audit import audit_run, with_judge_of

    if not (run or labels):
        raise InputError("Name a run, or give your own labels with --labels FILE.")
    if (run and config) or (labels and (swap or length_bias)) or (dry_run and not labels):
        raise InputError(
            "--swap and --length-bias go with a run alone, and --config and --dry-run with --labels alone."
        )
    invocation = start(config, assignments)
    if labels:
        chosen = with_judge_of(invocation, run, output_dir) if run and not judge else invocation.with_judge(judge)
        _audit_labels(chosen, labels, dry_run=dry_run, as_json=as_json)
        return
    report = run_async(
        audit_run(invocation, str(run), output_dir, swap=swap, judge=judge, sample=sample, length_prompts=length_bias)
    )
    if as_json:
        from tgrpo.core.files import json_document

        print(json_document(report.audit.model_dump() | {"studies": report.studies}).decode(), end="")
    else:
        _show(report)


def _audit_labels(invocation: "Invocation", file: Path, *, dry_run: bool, as_json: bool) -> None:
    from tgrpo.session.label_audit import audit_labels, read_labelled

    labelled = read_labelled(invocation, file)
    if dry_run:
        say(f"{len(labelled.groups):,} labelled groups take up to {labelled.most_calls:,} calls to the judge.")
    elif as_json:
        print(run_async(audit_labels(labelled)).model_dump_json(indent=2))
    else:
        _show_agreement(run_async(audit_labels(labelled)))


def _show_agreement(found: "LabelAudit") -> None:
    say(f"{found.groups:,} labelled groups, against {found.judge}", "bold")
    if share := found.pairs_agreed:
        say(f"Where both prefer one answer of a pair, {share.mean:.0%} agree ({share.low:.0%} to {share.high:.0%}).")
    rows = (
        (
            each.settings.replace("reward.", "").removeprefix("schedule="),
            f"{each.calls:.0f}",
            round(each.tokens) or "-",
            "-" if each.cost is None else f"{1000 * each.cost:,.2f}",
            f"{each.agreement.mean:.2f} ({each.agreement.low:.2f} to {each.agreement.high:.2f})",
        )
        for each in found.schedules
    )
    output.print(table(("\nSchedule", "Calls", "Tokens", f"{found.currency}/1,000", "Agreement (95% interval)"), rows))
    say("\nAgreement is the correlation between a group's rewards and its labels. Calls and tokens are for one group.")
    if found.without_order:
        say(f"{found.without_order} rows are left out: their labels put no answer above another.", "yellow")
    if found.unjudged:
        say(f"{found.unjudged} groups are left out: one of their pairs has no verdict.", "yellow")
    say(found.recommendation, "bold")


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
