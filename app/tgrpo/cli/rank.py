"""`tgrpo rank`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tgrpo.cli.console import output, print_lines, remark, say
from tgrpo.cli.display import cost_line, spend_table
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import Assignments, ConfigName, JudgeName, RunsFolder, Steps
from tgrpo.core.errors import InputError
from tgrpo.core.scrubbing import scrub

if TYPE_CHECKING:
    from tgrpo.api.rank_run import RejudgingForecast
    from tgrpo.rewards.judging.ranking import Ranking


def rank(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="RUN_OR_FILE",
            help="A run's name or folder; or a table, or JSONL of {query, rubrics, answers}. - is standard input.",
        ),
    ],
    judge: JudgeName = "",
    rubrics: Annotated[
        Path | None, typer.Option(help="For a run: questions whose rubrics and answers take the place of its own.")
    ] = None,
    steps: Steps = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="For a run: count the calls, and pay for none.")] = False,
    output_dir: RunsFolder = Path("outputs"),
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Judge a run's rollouts again, or rank answers from anywhere. A group is a JSON line, and is paid for once."""
    from tgrpo.api.rank import rank_file
    from tgrpo.api.rank_run import forecast_rejudging, rejudge
    from tgrpo.session.rejudging import run_named_by

    invocation, source = (
        start(config, assignments).with_judge(judge),
        Path("/dev/stdin") if str(source) == "-" else source,
    )
    if not (run := run_named_by(source, output_dir)):
        if rubrics or steps or dry_run:
            raise typer.BadParameter(f"--rubrics, --steps and --dry-run are for a run, and {source} is none.")
        run_async(rank_file(invocation, source, _print))
    elif dry_run:
        _show_forecast(run_async(forecast_rejudging(invocation, run[0], steps or run[1], rubrics)))
    else:
        for line in run_async(rejudge(invocation, run[0], steps or run[1], rubrics, lambda row: print_lines([row]))):
            remark(line, "bold")


def _print(result: "Ranking | InputError") -> None:
    from tgrpo.session.ranking import BadGroup

    named = {"id": str(result.row_id)} if isinstance(result, BadGroup) else {}
    print_lines([named | {"error": scrub(str(result))} if isinstance(result, InputError) else result.as_row()])


def _show_forecast(forecast: "RejudgingForecast") -> None:
    say(f"{forecast.groups:,} groups, with {'; '.join(forecast.changes) or 'the settings of the run'}.", "bold")
    say(f"{forecast.reused:,} stored verdicts are used again, and nothing is sampled.")
    if forecast.spend:
        say("The rest takes about:")
        output.print(spend_table(forecast.spend))
        say(cost_line(forecast.cost, forecast.currency))
    else:
        say("There is nothing to pay for.")
    for warning in forecast.warnings:
        say(f"Warning: {warning}", "yellow")
