"""`tgrpo status`"""

import time
from contextlib import closing
from pathlib import Path

from tgrpo.cli.console import output, plain
from tgrpo.cli.display import cost_line, progress_line, spend_table, table
from tgrpo.cli.options import RunName, RunsFolder
from tgrpo.jobs.status import STATUS_FILE, Status
from tgrpo.runs.folder import JOURNAL, find_run, is_held
from tgrpo.runs.journal import Journal
from tgrpo.runs.run import stored_experiment
from tgrpo.runs.spend import total_cost
from tgrpo.text import duration


def status(run: RunName, output_dir: RunsFolder = Path("outputs")) -> None:
    """Progress, queues, workers, spend, and what is holding the run back."""
    folder = find_run(run, output_dir)
    with closing(Journal(folder / JOURNAL, read_only=True)) as journal:
        config, spend = stored_experiment(journal).config, journal.spend()
        done = max((commit.step for commit in journal.commits()), default=0)
    try:
        snapshot = Status.model_validate_json((folder / STATUS_FILE).read_bytes())
    except (OSError, ValueError):
        snapshot = None

    running = is_held(folder)
    state = "running" if running else "finished" if done >= config.run.max_steps else "stopped"
    output.print(plain(f"{folder}: {state}, {done} of {max(config.run.max_steps, done)} steps committed", "bold"))
    if running and snapshot:
        output.print(plain(progress_line(snapshot.progress)))
        if (age := time.time() - snapshot.time) > 5:
            output.print(plain(f"This is {duration(age)} old: the coordinator is starting, or frozen.", "yellow"))
        rows = ((role, q.queued, q.running, q.parked, q.workers, q.slots) for role, q in snapshot.queues.items())
        output.print(table(("\nQueue", "Waiting", "Running", "Parked", "Workers", "Slots"), rows))
        output.print(plain(f"\nLimited by {snapshot.bottleneck or 'nothing just now.'}"))
    elif state == "stopped":
        cause = snapshot.stopped if snapshot and snapshot.stopped else "The coordinator ended without a word."
        output.print(plain(f"{cause}\nAll finished work is kept, and `tgrpo train` continues from it."))
    output.print()
    output.print(spend_table(spend))
    output.print(plain(cost_line(total_cost(spend, config.prices), config.prices.currency)))
