"""`tgrpo rank`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tgrpo.cli.console import print_lines
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import Assignments, ConfigName

if TYPE_CHECKING:
    from tgrpo.rewards.judging.ranking import Ranking

_ALWAYS_SHOWN = ("id", "terms", "rewards", "advantages", "answers", "format", "requests")


def rank(
    file: Annotated[
        Path,
        typer.Argument(
            help="A table, or JSONL of {query, rubrics, answers} or {query, rubrics, transcripts}; - is standard input."
        ),
    ],
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Rewards and advantages for answers from anywhere, a JSON line each. Verdicts are paid for once."""
    from tgrpo.api.rank import rank_file

    run_async(rank_file(start(config, assignments), Path("/dev/stdin") if str(file) == "-" else file, _print))


def _print(ranking: "Ranking") -> None:
    print_lines([{name: value for name, value in vars(ranking).items() if value or name in _ALWAYS_SHOWN}])
