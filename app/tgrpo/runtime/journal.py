"""The journal: a SQLite file with every job's result, all spend and each committed step. It is the run's truth."""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import orjson

from tgrpo.core.errors import InputError, Unwritable
from tgrpo.core.files import unwritable
from tgrpo.core.schema import SAVED, Record, Usage
from tgrpo.core.text import excerpt

R = TypeVar("R", bound=Record)
Migration = Callable[[sqlite3.Connection, int, Path], None]
"""Brings the tables of an earlier format, which it is told with the journal's folder, to the present one."""
JOURNAL = "journal.sqlite"
FORMAT_VERSION = 4
_ROOM_TO_READ = 2**16  # bytes
SPEND_BY_JOB = "CREATE INDEX spend_by_job ON spend (job)"
_SUMS = "SUM(calls), SUM(input_tokens), SUM(output_tokens), SUM(errors), SUM(cached_tokens)"
SHOWN_TABLES = (
    "CREATE TABLE groups (id INTEGER PRIMARY KEY AUTOINCREMENT, step, name, summary, body, UNIQUE (step, name))",
    "CREATE VIRTUAL TABLE group_texts USING fts5("
    "text, content='', columnsize=0, tokenize=\"unicode61 remove_diacritics 2 categories 'L* N* Co M*'\")",
    "CREATE TABLE tokens (id INTEGER PRIMARY KEY, spelling TEXT)",
    "CREATE TABLE answers (step INTEGER PRIMARY KEY, body BLOB NOT NULL)",
)
"""They hold what is shown of a run. Nothing that it does depends on them."""
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE inputs (name TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE results (job TEXT PRIMARY KEY, body BLOB NOT NULL, kind TEXT);
CREATE TABLE progress (job TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE commits (step INTEGER PRIMARY KEY, record BLOB NOT NULL, groups BLOB NOT NULL);
CREATE TABLE spend (
    scope TEXT, receipt TEXT, service TEXT, calls INTEGER, input_tokens INTEGER, output_tokens INTEGER, errors INTEGER,
    cached_tokens INTEGER, job TEXT, PRIMARY KEY (scope, receipt, service)
) WITHOUT ROWID;
{SPEND_BY_JOB};
{";".join(SHOWN_TABLES)};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class Posting:
    """What one message from a worker adds. Posting the same receipt twice changes nothing."""

    job: str
    kind: str
    receipt: str
    usage: Mapping[str, Usage]
    result: bytes | None = None
    progress: bytes | None = None


def _connect(path: Path, *, read_only: bool, is_idle: bool) -> sqlite3.Connection:
    """Several commands may share a journal. Within one, threads take turns with it."""
    address = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}"
    # To read, SQLite makes files beside the journal. Where it cannot and none are there, nobody is writing.
    can_write = os.access(path.parent, os.W_OK) and shutil.disk_usage(path.parent).free > _ROOM_TO_READ
    if read_only and (is_idle or not can_write) and not Path(f"{path}-wal").exists():
        address += "&immutable=1"
    elif read_only and is_idle and Path(f"{path}-shm").exists():  # as a killed run leaves it
        address += "&readonly_shm=1"
    return sqlite3.connect(address, uri=True, timeout=60, check_same_thread=False)


def scope_of(job: str) -> str:
    """Returns the first part of a job's id, such as "step-3". Spend is kept by scope."""
    return job.partition("/")[0]


class Journal:
    """An open journal."""

    def __init__(
        self,
        path: Path,
        migrate: Migration,
        advise: Callable[[Path], str] = lambda folder: "",
        *,
        read_only: bool = False,
        is_idle: bool = False,
    ) -> None:
        """`advise` says what the user can do, if the journal in a folder is damaged.

        With `is_idle`, which says that nobody is writing, a brief read leaves every file as it is.
        """
        self.path, self._advise = path, advise
        with self.reading():
            self._db = _connect(path, read_only=read_only, is_idle=is_idle)
            version = self.stored_version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer tgrpo (format {version}). Upgrade to open it.")
            if not read_only:
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            elif version < FORMAT_VERSION:  # a reader works on a temporary copy, which SQLite deletes
                with closing(self._db) as original:
                    self._db = sqlite3.connect("", check_same_thread=False)
                    original.backup(self._db)
            if not version:
                self._db.executescript(_SCHEMA)
            elif version < FORMAT_VERSION:
                with self.writing(durable=True):
                    self._db.execute("BEGIN IMMEDIATE")
                    migrate(self._db, version, path.parent)
                    self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._file = path.stat()
        self.convert: Callable[[Posting], Posting] = lambda posting: posting  # applied to all that is posted

    def close(self) -> None:
        self._db.close()

    def is_in_place(self) -> bool:
        """Returns whether its path still leads to the file that is open."""
        return self.path.exists() and os.path.samestat(self.path.stat(), self._file)

    def check(self) -> None:
        """Raises if any part of the file is damaged."""
        if (found := self.rows("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise self._damaged(found.splitlines()[-1])

    def _damaged(self, cause: object) -> InputError:
        return InputError(f"{self.path} is damaged ({excerpt(str(cause), 80)}). {self._advise(self.path.parent)}")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns the errors of SQLite, and of what it returns, into short messages."""
        try:
            yield
        except sqlite3.OperationalError as error:
            raise unwritable(self.path, error) from None
        except (sqlite3.DatabaseError, zlib.error, ValueError) as error:
            raise self._damaged(error) from None

    def rows(self, query: str, *values: object) -> list[Any]:
        with self.reading():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """Opens a transaction.

        Any write outlives the process. A durable one, with all before it, outlives a power cut too, and is in the
        journal's main file, so a copy without the write-ahead log still has it.
        """
        try:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._db:
                yield self._db
            if durable:
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        except sqlite3.IntegrityError:
            raise
        except sqlite3.OperationalError as error:
            raise unwritable(self.path, error) from None
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from None

    def fact(self, name: str) -> Any:
        with self.reading():
            rows = self.rows("SELECT value FROM facts WHERE name = ?", name)
            return orjson.loads(rows[0][0]) if rows else None

    def set_facts(self, **facts: object) -> None:
        with self.writing(durable=True):
            rows = ((name, orjson.dumps(value)) for name, value in facts.items())
            self._db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def input(self, name: str, source: str) -> bytes | None:
        """Returns what was read from an input, if that was from this source."""
        with self.reading():
            rows = self.rows("SELECT body FROM inputs WHERE name = ?", f"{name} {source}")
            return zlib.decompress(rows[0][0]) if rows else None

    def has_inputs(self) -> bool:
        return bool(self.rows("SELECT 1 FROM inputs LIMIT 1"))

    def keep_input(self, name: str, source: str, body: bytes) -> None:
        with self.writing():
            self._db.execute("DELETE FROM inputs WHERE name GLOB ?", (f"{name} *",))
            self._db.execute("INSERT INTO inputs VALUES (?, ?)", (f"{name} {source}", zlib.compress(body, 1)))

    def result(self, job: str, kind: type[R]) -> R | None:
        with self.reading():
            rows = self.rows("SELECT body FROM results WHERE job = ?", job)
            return kind.model_validate_json(zlib.decompress(rows[0][0])) if rows else None

    def results(self, jobs: Iterable[str], kind: type[R]) -> list[R]:
        found = {job: self.result(job, kind) for job in jobs}
        if missing := [job for job, result in found.items() if result is None]:
            raise self._damaged(f"it lacks the result of {missing[0]}")
        return [result for result in found.values() if result is not None]

    def rename(self, old: str, new: str, kind: str) -> None:
        """Moves a job's result or progress to a new key. The first settings that ask for it keep it."""
        found = "SELECT 1 FROM results WHERE job = ?1 UNION ALL SELECT 1 FROM progress WHERE job = ?1"
        if self.rows(found, old):
            with self.writing():
                self._db.execute("UPDATE OR IGNORE results SET job = ?, kind = ? WHERE job = ?", (new, kind, old))
                self._db.execute("UPDATE OR IGNORE progress SET job = ? WHERE job = ?", (new, old))
                self._db.execute("UPDATE spend SET job = ? WHERE job = ?", (new, old))

    def progress(self, job: str) -> bytes | None:
        rows = self.rows("SELECT body FROM progress WHERE job = ?", job)
        return bytes(rows[0][0]) if rows else None

    def post(self, postings: Sequence[Posting]) -> dict[str, Usage]:
        """Keeps each job's first result and latest progress, and counts all spend. Returns the spend that was new."""
        new: dict[str, Usage] = {}
        with self.writing():
            for posting in map(self.convert, postings):
                job = posting.job
                for service, usage in posting.usage.items():
                    row = (scope_of(job), posting.receipt, service, *usage.model_dump().values(), job)
                    added = self._db.execute("INSERT OR IGNORE INTO spend VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
                    if added.rowcount and not service.startswith(SAVED):
                        new[service] = new.get(service, Usage()) + usage
                if posting.result is not None:
                    result = (job, zlib.compress(posting.result, 1), posting.kind)
                    self._db.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", result)
                    self._db.execute("DELETE FROM progress WHERE job = ?", (job,))
                elif posting.progress is not None:
                    unfinished = "SELECT ?1, ?2 WHERE NOT EXISTS (SELECT 1 FROM results WHERE job = ?1)"
                    self._db.execute(f"INSERT OR REPLACE INTO progress {unfinished}", (job, posting.progress))
        return new

    def spend(self, scope: str | None = None) -> dict[str, Usage]:
        """Returns what was billed."""
        where, values = ("", ()) if scope is None else ("WHERE scope = ?", (scope,))
        rows = self.rows(f"SELECT service, {_SUMS} FROM spend {where} GROUP BY service", *values)
        return {service: _usage(totals) for service, *totals in rows if not service.startswith(SAVED)}

    def spend_by_scope(self) -> list[tuple[str, str, Usage]]:
        """Returns what was billed and saved, by scope and service."""
        rows = self.rows(f"SELECT scope, service, {_SUMS} FROM spend GROUP BY scope, service")
        return [(scope, service, _usage(totals)) for scope, service, *totals in rows]

    def spend_of(self, jobs: Iterable[str]) -> dict[str, Usage]:
        """Returns what was billed and saved in some jobs, whenever they were done."""
        query = f"SELECT service, {_SUMS} FROM spend WHERE job IN (SELECT value FROM json_each(?)) GROUP BY service"
        return {service: _usage(totals) for service, *totals in self.rows(query, orjson.dumps(list(jobs)).decode())}


def _usage(totals: Sequence[int]) -> Usage:
    return Usage(**dict(zip(Usage.model_fields, totals, strict=True)))


@dataclass(frozen=True)
class Folder:
    """A folder that this process holds, with its open journal."""

    path: Path
    journal: Journal
    id: str  # unique, so that two runs of one name can share a Redis

    def check_in_place(self) -> None:
        """Raises if the folder has been renamed or deleted since it was opened."""
        if not self.journal.is_in_place():
            stop = Unwritable(f"{self.path} was moved or deleted while in use.")
            stop.remedy = "move it back"
            raise stop from None
