"""A folder with a journal, held by one coordinator at a time."""

import fcntl
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tgrpo.errors import InputError, Stopped
from tgrpo.runs.journal import Journal

JOURNAL, _LOCK = "journal.sqlite", ".lock"


@dataclass(frozen=True)
class Folder:
    path: Path
    journal: Journal
    id: str  # unique, so that two runs of one name can share a Redis


@contextmanager
def hold_folder(path: Path) -> Iterator[Folder]:
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = (path / _LOCK).open("a")
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Choose another --output-dir.") from None
    with lock:
        if not _try_lock(lock, fcntl.LOCK_EX):
            time.sleep(0.2)  # `is_held` takes the lock for an instant
            if not _try_lock(lock, fcntl.LOCK_EX):
                raise InputError(f"{path} is in use by another tgrpo command. Stop that one, or use another name.")
        with closing(Journal(path / JOURNAL)) as journal, writing_to(path):
            if journal.fact("id") is None:
                journal.set_facts(id=uuid.uuid4().hex[:12])
            yield Folder(path, journal, journal.fact("id"))


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.strerror is None:
            raise
        where = error.filename or path
        raise Stopped(
            f"{where} cannot be written ({error.strerror}). Free some disk space, and check permissions."
        ) from None


def is_held(path: Path) -> bool:
    try:
        with (path / _LOCK).open() as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(file: IO[str], mode: int) -> bool:
    """The system releases the lock when its holder dies, however it dies."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def find_run(name: str, output_dir: Path = Path("outputs")) -> Path:
    """A run's folder, from its name or its path."""
    for path in (output_dir / name, Path(name).expanduser()):
        if (path / JOURNAL).is_file():
            return path
    runs = sorted(journal.parent.name for journal in output_dir.glob(f"*/{JOURNAL}"))
    raise InputError(f"There is no run {name}. Give its name or its folder. Runs in {output_dir}: {runs or 'none'}.")
