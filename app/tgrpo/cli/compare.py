"""`tgrpo eval compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tgrpo.cli.console import output, say
from tgrpo.cli.display import table
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import Assignments, ConfigName, JsonOutput, JudgeName

if TYPE_CHECKING:
    from tgrpo.core.intervals import Interval
    from tgrpo.evaluation.comparison import Comparison, HeadToHead

Results = Annotated[Path, typer.Argument(help="An evaluation's folder, or its file of results.")]


def compare(
    a: Results,
    b: Results,
    head_to_head: Annotated[
        bool, typer.Option("--head-to-head", help="Also pay the judge to play the answers, each pair in both orders.")
    ] = False,
    judge: JudgeName = "",
    as_json: JsonOutput = False,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """B's gain over A, question by question, split into answering more often and answering better."""
    from tgrpo.api.compare import compare_evaluations

    if not head_to_head and (judge or config or assignments):
        raise typer.BadParameter("--judge, --config and --set choose the judge for --head-to-head. Add that flag.")
    judging = start(config, assignments).with_judge(judge) if head_to_head else None
    result, conclusion = run_async(compare_evaluations(a, b, judging))
    if as_json:
        print(result.model_dump_json(indent=2))
        return
    if result.differences:
        _show_scores(result)
    if result.head_to_head:
        _show_matches(result.head_to_head)
    say(conclusion, "bold")


def _show_scores(result: "Comparison") -> None:
    digits = 2 if max(max(each.a, each.b) for each in result.differences.values()) > 1 else 3

    def signed(interval: "Interval") -> str:
        return f"{interval.mean:+.{digits}f} [{interval.low:+.{digits}f}, {interval.high:+.{digits}f}]"

    rows = (
        (
            name,
            f"{d.a:.{digits}f}",
            f"{d.b:.{digits}f}",
            *map(signed, (d.gain, d.answered_more_often, d.answered_better)),
        )
        for name, d in result.differences.items()
    )
    output.print(table(("", "A", "B", "B - A", "Answered more often", "Answered better"), rows))
    say(f"\n{result.tasks} tasks scored on both sides ({result.left_out} left out); 95% bootstrap intervals.")
    say(f"Blank answers: {result.blank[0]} in A and {result.blank[1]} in B. Both answered {result.both_answered}.")


def _show_matches(duel: "HeadToHead") -> None:
    rate, both = duel.win_rate, duel.win_rate_both_answered
    say(
        f"Under {duel.judge}, B wins {rate.mean:.0%} ({rate.low:.0%} to {rate.high:.0%}) of the matches "
        f"on {duel.questions} questions" + ("." if both is None else f", and {both:.0%} where both answered.")
    )
    if duel.failed:
        say(f"{duel.failed} more could not be judged, and are left out. A rerun tries them again.", "yellow")
