"""A run's committed steps, as its journal keeps them."""

import uuid
import zlib
from collections.abc import Iterable, Sequence

from pydantic import TypeAdapter

from tgrpo.core.records import Commit, Group, Weights
from tgrpo.core.settings.config import Config
from tgrpo.runtime.journal import Journal

_GROUPS = TypeAdapter(list[Group])


def commits_in(journal: Journal) -> list[Commit]:
    with journal.reading():
        return [Commit.model_validate_json(row[0]) for row in journal.rows("SELECT record FROM commits ORDER BY step")]


def groups_in(journal: Journal, step: int) -> list[Group]:
    with journal.reading():
        rows = journal.rows("SELECT groups FROM commits WHERE step = ?", step)
        return _GROUPS.validate_json(zlib.decompress(rows[0][0])) if rows else []


def weights_in_use(commits: Sequence[Commit], config: Config) -> list[Weights]:
    """Returns what a run must keep: its start, its checkpoints, and the states that its next steps sample from."""
    oldest_sampled = commits[-1].step - config.pipeline.max_staleness if commits else 0
    return [c.weights for c in commits if c.checkpoint or c.step >= oldest_sampled or c is commits[0]]


def add_commit(journal: Journal, commit: Commit, groups: Sequence[Group] = ()) -> None:
    """Records a finished step. It fails if the step is already committed."""
    with journal.writing(durable=True) as db:
        row = (commit.step, commit.model_dump_json(), zlib.compress(_GROUPS.dump_json(list(groups))))
        db.execute("INSERT INTO commits VALUES (?, ?, ?)", row)


def amend_commit(journal: Journal, commit: Commit) -> None:
    """Replaces the record of a step that becomes a checkpoint, or whose lost state has been rebuilt."""
    with journal.writing(durable=True) as db:
        db.execute("UPDATE commits SET record = ? WHERE step = ?", (commit.model_dump_json(), commit.step))


def take_back(journal: Journal, last_kept: int, scopes: Iterable[str] = ()) -> None:
    """Removes the commits after a step, and sets aside the jobs in `scopes`, which rested on them."""
    prefix = f"taken-back-{uuid.uuid4().hex[:6]}-"  # their results and spend are kept, under names that no job has
    with journal.writing(durable=True) as db:
        db.execute("DELETE FROM commits WHERE step > ?", (last_kept,))
        db.execute("DELETE FROM groups WHERE step > ?", (last_kept,))
        for scope in scopes:
            for table in ("results", "progress"):
                db.execute(f"UPDATE {table} SET job = ? || job WHERE job GLOB ?", (prefix, f"{scope}/*"))
            db.execute("UPDATE spend SET scope = ? || scope WHERE scope = ?", (prefix, scope))


def has_bought_anything(journal: Journal) -> bool:
    """Returns whether the journal holds some job's progress or result, other than those of the free trials."""
    bought = "SELECT 1 FROM results WHERE kind IS NOT 'window' AND job NOT LIKE 'trial/%' AND job NOT LIKE 'failed-%'"
    return bool(journal.rows(f"{bought} UNION ALL SELECT 1 FROM progress LIMIT 1"))


def has_verdicts(journal: Journal) -> bool:
    return bool(journal.rows("SELECT 1 FROM results WHERE kind IN ('match', 'list', 'grade') LIMIT 1"))
