"""`tgrpo rank`"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tgrpo.api.batch import cache_folder, for_each
from tgrpo.api.configuring import configure, spec_for
from tgrpo.cli.console import errors, plain
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import Assignments, ConfigName
from tgrpo.data.answers import read_contests
from tgrpo.files import json_line
from tgrpo.jobs import kinds
from tgrpo.judging.ranking import rank_one
from tgrpo.queue.dispatcher import Jobs
from tgrpo.runs.inputs import check_rewardable
from tgrpo.settings.config import experiment_of
from tgrpo.tasks.base import task_for
from tgrpo.text import digest
from tgrpo.training.narration import HARD_FALLBACK


def rank(
    file: Annotated[
        Path,
        typer.Argument(
            help="JSONL of {query, rubrics, answers} or {query, rubrics, transcripts}; - is standard input."
        ),
    ],
    config_name: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Rewards and advantages for answers from anywhere, a JSON line each. Verdicts are paid for once."""
    environment = start()
    config = configure(environment, config_name, [*(assignments or []), "rubrics.evolve=false"])
    contests = read_contests(Path("/dev/stdin") if str(file) == "-" else file, task_for(config.task))
    check_rewardable(config, [c.question for c in contests], max(len(c.entries) for c in contests), file)
    judge = {key: value for key, value in experiment_of(config).items() if key.startswith("judge.")}
    printed = 0

    def emit(lines: list[tuple[int, dict[str, Any]]]) -> None:
        """Those that are new, up to the first that is still being played."""
        nonlocal printed
        while printed < len(lines) and lines[printed][0] == printed:
            sys.stdout.buffer.write(json_line(lines[printed][1]))
            printed += 1
        sys.stdout.buffer.flush()

    async def ranked(jobs: Jobs, index: int) -> tuple[int, dict[str, Any]]:
        return index, await rank_one(jobs, contests[index])

    lines = for_each(
        range(len(contests)),
        ranked,
        folder=cache_folder() / "rank" / digest(judge, str(file.resolve())),
        spec=spec_for(config),
        environment=environment,
        kinds=kinds.judging_kinds(config),
        phase="ranking",
        at_once=32,
        save=emit,
    )
    if any(line.get("hard_fallback") for _, line in lines):
        errors.print(plain(HARD_FALLBACK, "yellow"))
