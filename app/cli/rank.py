"""`tgrpo rank`"""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import structlog
import typer

from app.cli.lifecycle import run_async, start
from app.cli.options import Assignments, ConfigName
from app.cli.session import on_the_queue
from app.cli.training import configure, spec_for
from app.data.answers import read_contests
from app.files import json_line
from app.pipeline import kinds
from app.pipeline.jobs import Jobs
from app.pipeline.ranking import rank_all
from app.pipeline.status import Progress
from app.runs.folder import hold_folder
from app.settings.config import experiment_of
from app.text import digest

log = structlog.get_logger()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tgrpo"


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
    config = configure(environment, config_name, assignments)
    contests = read_contests(Path("/dev/stdin") if str(file) == "-" else file)
    judge = {key: value for key, value in experiment_of(config).items() if key.startswith("judge.")}
    ranked = 0

    def emit(line: dict[str, Any]) -> None:
        nonlocal ranked
        ranked += 1
        sys.stdout.buffer.write(json_line(line))
        sys.stdout.buffer.flush()

    async def work(jobs: Jobs) -> None:
        jobs.spend = {}  # a budget applies to this command, not to all that was ever ranked
        await rank_all(jobs, contests, emit)
        log.info("ranked", groups=ranked, new_judge_calls=sum(usage.calls for usage in jobs.spend.values()))

    def progress(jobs: Jobs) -> Progress:
        return Progress(phase="ranking", done=ranked, total=len(contests), unit="groups")

    with hold_folder(cache_folder() / "rank" / digest(judge, str(file.resolve()))) as folder:
        run_async(on_the_queue(folder, spec_for(config), environment, (kinds.MATCH, kinds.SCORE), work, progress))
