"""A folder with a journal. One coordinator holds a run's folder; several may share a cache of results."""

import errno
import fcntl
import itertools
import shlex
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

import orjson

from tgrpo.core.errors import InputError, Stopped
from tgrpo.core.files import unwritable, writing_to
from tgrpo.runtime.journal import JOURNAL, Folder, Journal
from tgrpo.session.migrations.journal import migrate, migrate_posting
from tgrpo.training.checkpoints import checkpoint_name
from tgrpo.training.outputs import snapshots_after

_LOCK = ".lock"


@contextmanager
def hold_folder(path: Path, *, shared: bool = False) -> Iterator[Folder]:
    """Opens a folder's journal for writing.

    Each holder of a shared folder takes the first free seat. The seat is part of its id, so the next holder of that
    seat collects the results that a killed one left in Redis.
    """
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            seat = _take_a_seat(path, stack, shared=shared)
            opening = (path / f"{_LOCK}-opening").open("a")
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise unwritable(path, error.strerror) from None
            raise InputError(f"{path} cannot be written ({error.strerror}). Choose another --output-dir.") from None
        with opening:  # one holder at a time creates or migrates the journal
            fcntl.flock(opening, fcntl.LOCK_EX)
            try:
                journal = stack.enter_context(closing(Journal(path / JOURNAL, migrate, _after_damage)))
                if journal.fact("key_basis"):
                    journal.convert = migrate_posting
                if journal.fact("id") is None:
                    journal.set_facts(id=uuid.uuid4().hex[:12])
            finally:
                fcntl.flock(opening, fcntl.LOCK_UN)
        folder = Folder(path, journal, journal.fact("id") + seat)
        try:
            with writing_to(path):
                yield folder
        except Stopped:
            folder.check_in_place()  # a folder that has gone explains whatever else went wrong
            raise


def reading_journal(folder: Path) -> AbstractContextManager[Journal]:
    """Opens a folder's journal to read. One of an earlier release is migrated in a temporary copy."""
    return closing(Journal(folder / JOURNAL, migrate, _after_damage, read_only=True))


def open_to_view(folder: Path, *, is_idle: bool) -> Journal:
    return Journal(folder / JOURNAL, migrate, _after_damage, read_only=True, is_idle=is_idle)


def _after_damage(folder: Path) -> str:
    """Returns how to go on without a folder's journal. The new run gets the old one's limits."""
    for step in sorted((int(file.stem.rpartition("-")[2]) for file in snapshots_after(folder, -1)), reverse=True):
        with suppress(OSError, KeyError, TypeError, ValueError):
            settings = orjson.loads((folder / checkpoint_name(step)).read_bytes())["settings"]
            limits = (f"--set={key}={value}" for key, value in settings.items() if key.startswith("budget.") and value)
            resume = ["tgrpo", "train", "--resume", str(folder), "--run-name", f"{folder.name}-2", *limits]
            return f"Go on from its last checkpoint in a new run: `{shlex.join(resume)}`."
    return f"Move {folder} away to start again. What it held will be paid for again."


def _take_a_seat(path: Path, stack: ExitStack, *, shared: bool) -> str:
    for number in itertools.count():
        seat = f"-{number}" if number and shared else ""
        lock = stack.enter_context((path / f"{_LOCK}{seat}").open("a"))
        if _try_lock(lock, fcntl.LOCK_EX):
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # closing is not enough while a forked child lives
            return seat
        if not shared:
            if number:
                break
            time.sleep(0.2)  # `is_held` takes the lock for an instant
    raise InputError(f"{path} is in use by another tgrpo command. Stop that one, or use another name.")


def is_held(path: Path) -> bool:
    """Returns whether some command is working in a folder."""
    for seat in (path / _LOCK, *path.glob(f"{_LOCK}-[0-9]*")):
        with suppress(FileNotFoundError), seat.open() as lock:
            if not _try_lock(lock, fcntl.LOCK_SH):
                return True
    return False


@contextmanager
def hold_alone(path: Path) -> Iterator[None]:
    """Keeps every command from opening a folder's journal. Raises if one has it open."""
    with (path / f"{_LOCK}-opening").open("a") as opening:
        fcntl.flock(opening, fcntl.LOCK_EX)
        if is_held(path):
            raise InputError(f"{path} is in use by another tgrpo command, so it stays.")
        yield


def state_of(folder: Path, steps_done: int, max_steps: int) -> str:
    return "running" if is_held(folder) else "finished" if steps_done >= max_steps else "stopped"


def _try_lock(file: IO[str], mode: int) -> bool:
    """Takes a lock if it is free. The system releases the lock when its holder dies, however it dies."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def find_run(name: str, output_dir: Path = Path("outputs")) -> Path:
    """Returns a run's folder, from its name or its path."""
    for path in (output_dir / name, Path(name).expanduser()):
        if (path / JOURNAL).is_file():
            return path
    runs = sorted(journal.parent.name for journal in output_dir.glob(f"*/{JOURNAL}"))
    raise InputError(f"There is no run {name}. Give its name or its folder. Runs in {output_dir}: {runs or 'none'}.")


def _is_in_outputs(folder: Path) -> bool:
    return folder.parent.resolve() == Path("outputs").resolve()


def command_to_continue(folder: Path) -> str:
    elsewhere = [] if _is_in_outputs(folder) else ["--output-dir", str(folder.parent)]
    return shlex.join(["tgrpo", "train", "--run-name", folder.name, *elsewhere])


def command_to_view(folder: Path) -> str:
    return shlex.join(["tgrpo", "view", *([] if _is_in_outputs(folder) else [str(folder.parent)])])
