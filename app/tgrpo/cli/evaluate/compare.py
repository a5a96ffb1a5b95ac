"""`tgrpo eval compare`"""

from pathlib import Path
from typing import Annotated

import typer

from tgrpo.benchmarks.deep_research import comparison
from tgrpo.benchmarks.deep_research.files import read_race_results
from tgrpo.cli.console import output, plain
from tgrpo.cli.display import table
from tgrpo.intervals import Interval

Results = Annotated[Path, typer.Argument(help="A race-results.jsonl, or a folder that holds one.")]


def _shown(interval: Interval) -> str:
    return f"{interval.mean:+.2f} [{interval.low:+.2f}, {interval.high:+.2f}]"


def compare(
    a: Results, b: Results, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """B's gain over A in RACE, task by task, split into answering more often and answering better."""
    result = comparison.compare(read_race_results(a), read_race_results(b))
    if as_json:
        print(result.model_dump_json(indent=2))
        return
    rows = (
        (name, f"{d.a:.2f}", f"{d.b:.2f}", *map(_shown, (d.gain, d.answered_more_often, d.answered_better)))
        for name, d in result.differences.items()
    )
    output.print(table(("", "A", "B", "B - A", "Answered more often", "Answered better"), rows))
    lines = [
        f"\n{result.tasks} tasks scored on both sides ({result.left_out} left out); 95% bootstrap intervals.",
        f"Blank reports: {result.blank[0]} in A and {result.blank[1]} in B. Both answered {result.both_answered}.",
        comparison.conclusion(result),
    ]
    output.print(plain("\n".join(lines)), soft_wrap=True)
    if len(result.judges) > 1:
        output.print(plain(f"The judges differ ({', '.join(result.judges)}), so the gap may be theirs.", "yellow"))
