"""Bringing a journal of an earlier format to the present format, in one transaction."""

import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from tgrpo.core.records import Group, Question, Rollout
from tgrpo.core.settings.config import flatten, nested
from tgrpo.data.held_out import fingerprints
from tgrpo.runtime.journal import SHOWN_TABLES, SPEND_BY_JOB, Posting
from tgrpo.session.migrations.keys import by_place, migrate_keys
from tgrpo.session.migrations.questions import trained_on_at_most
from tgrpo.session.migrations.rollouts import in_present_form, migrate_rollouts
from tgrpo.session.migrations.settings import as_begun
from tgrpo.training.judged_groups import write_group
from tgrpo.training.validations import Answered, write_answers

# Format 1 had no column for a job's kind. Of its results, only the judge's have to be told from the rest.
_FROM_FORMAT_1 = (
    "ALTER TABLE results ADD COLUMN kind TEXT",
    "ALTER TABLE spend ADD COLUMN cached_tokens INTEGER DEFAULT 0",
    "UPDATE results SET kind = CASE WHEN job LIKE '%/match-%' THEN 'match' WHEN job LIKE '%/grade-%' THEN 'grade' END",
)


def migrate(db: sqlite3.Connection, version: int, folder: Path) -> None:
    if version < 3:
        _to_calls_and_keys(db, version, folder)
    for statement in ("ALTER TABLE spend ADD COLUMN job TEXT", SPEND_BY_JOB, *SHOWN_TABLES):
        db.execute(statement)
    _add_what_is_shown(db)


def _add_what_is_shown(db: sqlite3.Connection) -> None:
    """Groups were kept only in their steps' commits, and only the latest validation's answers."""

    def rollout(name: str) -> Iterator[Rollout]:
        for (body,) in db.execute("SELECT body FROM results WHERE job = ?", (name,)):
            yield Rollout.model_validate_json(zlib.decompress(body))

    steps = [step for (step,) in db.execute("SELECT step FROM commits ORDER BY step")]
    for step in steps:
        (groups,) = db.execute("SELECT groups FROM commits WHERE step = ?", (step,)).fetchone()
        for group in map(Group.model_validate, orjson.loads(zlib.decompress(groups))):
            write_group(db, group, [each for name in group.rollouts for each in rollout(name)])
    stored = db.execute("SELECT value FROM facts WHERE name = 'validation_answers'").fetchall()
    db.execute("DELETE FROM facts WHERE name = 'validation_answers'")
    if latest := stored and orjson.loads(stored[0][0]):
        for step, side in ((steps[0], "before"), (latest["step"], "after")):
            shares = (row["share"] if side == "after" else 0.5 for row in latest["rows"])
            rows = zip(latest["rows"], shares, strict=True)
            write_answers(
                db, step, [Answered(query=row["query"], answer=row[side], share=share) for row, share in rows]
            )


def _to_calls_and_keys(db: sqlite3.Connection, version: int, folder: Path) -> None:
    for statement in _FROM_FORMAT_1 if version == 1 else ():
        db.execute(statement)
    db.execute("CREATE TABLE inputs (name TEXT PRIMARY KEY, body BLOB NOT NULL)")
    migrate_rollouts(db)
    stored = db.execute("SELECT value FROM facts WHERE name = 'experiment'").fetchone()
    migrate_keys(db, folder, experiment := stored and orjson.loads(stored[0]))
    if experiment:
        settings = as_begun(flatten(experiment["config"]))
        settings["validation.include_trained"] = bool(settings["validation.path"])
        experiment["config"] = nested(settings)
        db.execute("UPDATE facts SET value = ? WHERE name = 'experiment'", (orjson.dumps(experiment),))
        _note_what_was_trained_on(db, settings)


def migrate_posting(posting: Posting) -> Posting:
    """Converts a report that a worker of an earlier release left in a shared Redis. Any other stays as it is."""
    result, progress = (body and in_present_form(body) for body in (posting.result, posting.progress))
    return replace(posting, job=by_place(posting.job), result=result, progress=progress)


def _note_what_was_trained_on(db: sqlite3.Connection, settings: Mapping[str, Any]) -> None:
    for (step,) in db.execute("SELECT step FROM commits").fetchall():
        record, groups = db.execute("SELECT record, groups FROM commits WHERE step = ?", (step,)).fetchone()
        commit = orjson.loads(record)
        if commit["metrics"]:
            questions = (
                Question(id="", query=group["question"]["query"]) for group in orjson.loads(zlib.decompress(groups))
            )
            commit["trained_on"] = fingerprints(questions)
        else:
            commit["trained_on"] = trained_on_at_most(settings, commit["cursor"]) or ()
        db.execute("UPDATE commits SET record = ? WHERE step = ?", (orjson.dumps(commit), step))
