"""Reading the runs in a folder, whether they are running, stopped or finished."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from tgrpo.core.errors import TgrpoError
from tgrpo.core.log import log
from tgrpo.core.schema import Usage
from tgrpo.runtime.accounts import Account, accounts_of_run
from tgrpo.runtime.journal import JOURNAL
from tgrpo.runtime.spend import left_out, total_cost
from tgrpo.runtime.status import STATUS_FILE, Status
from tgrpo.session.folders import command_to_continue, find_run, reading_journal, state_of
from tgrpo.training import outputs
from tgrpo.training.checkpoints import checkpoint_name
from tgrpo.training.commits import commits_in
from tgrpo.training.run import missing_steps, read_experiment, read_validations
from tgrpo.training.validations import WIN_RATE, Validations, describe


@dataclass(frozen=True)
class RunOverview:
    """Where a run stands, and what it has spent."""

    folder: Path
    state: str  # running, finished or stopped
    steps_done: int
    steps: int
    spend: dict[str, Usage]
    accounts: dict[str, Account]  # the same spend by purpose, with what the cache saved
    cost: float | None
    currency: str
    unpriced: str  # the words on services that the cost leaves out, if any
    status: Status | None  # the latest that its coordinator saved
    metrics_file: Path
    command_to_continue: str
    checkpoint: Path | None
    best: str  # a sentence on the best validated checkpoint, if there is one

    def as_json(self) -> dict[str, Any]:
        return dict(to_jsonable_python(self))


def overview(name: str, output_dir: Path) -> RunOverview:
    folder = find_run(name, output_dir)
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    with reading_journal(folder) as journal:
        config, spend, commits = read_experiment(journal).config, journal.spend(), commits_in(journal)
        validations, accounts = read_validations(journal), accounts_of_run(journal, config.prices)
        if problem := missing_steps(journal):
            log.warning(problem)
    try:
        status = Status.model_validate_json((folder / STATUS_FILE).read_bytes())
    except (OSError, ValueError):
        status = None
    done, saved = max((commit.step for commit in commits), default=0), [c.step for c in commits if c.checkpoint]
    return RunOverview(
        folder=folder,
        state=state_of(folder, done, config.run.max_steps),
        steps_done=done,
        steps=max(config.run.max_steps, done),
        spend=spend,
        accounts=accounts,
        cost=total_cost(spend, config.prices),
        currency=config.prices.currency,
        unpriced=left_out(spend, config),
        status=status,
        metrics_file=folder / outputs.TRAIN,
        command_to_continue=command_to_continue(folder),
        checkpoint=folder / checkpoint_name(saved[-1]) if saved else None,
        best=_best_checkpoint(validations),
    )


def _best_checkpoint(validations: Validations) -> str:
    if (best := validations.best) is None:
        return ""
    wins = validations.steps[best]
    doubt = "" if wins[f"{WIN_RATE}_low"] > 0.5 else "; that shows no gain"
    return f"Best checkpoint: step {best}, which wins {describe(wins)} against the start{doubt}."


def list_runs(output_dir: Path) -> list[RunOverview]:
    """Returns the runs in a folder, by name. One that cannot be opened is logged, and left out."""
    found = []
    for file in sorted(output_dir.glob(f"*/{JOURNAL}")):
        try:
            with reading_journal(file.parent) as journal:
                is_a_run = journal.fact("experiment") is not None
            found += [overview(file.parent.name, output_dir)] if is_a_run else []
        except TgrpoError as error:
            log.warning(str(error))
    return found
