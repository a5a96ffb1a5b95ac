"""Finding the saves and caches that nothing needs any more."""

import os
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.private_folders import PROJECT_FOLDER, cache_folder
from tgrpo.core.threads import in_thread
from tgrpo.models.base import HostedSave
from tgrpo.models.saves import delete_save, origin_of
from tgrpo.runtime.journal import JOURNAL
from tgrpo.runtime.status import STATUS_FILE
from tgrpo.session.exports import AGENT_FILE
from tgrpo.session.folders import hold_alone, is_held, reading_journal
from tgrpo.training.commits import commits_in, weights_in_use
from tgrpo.training.outputs import BEST
from tgrpo.training.run import missing_steps, read_experiment

ELSEWHERE = "its run is not here"
_SAVE_NAME = re.compile(r"tgrpo-[0-9a-f]{12}-step-\d+-[0-9a-f]{6}")
_CACHES = ("answers", "questions", "rank", "rubrics", "teacher", "unfinished", "verdicts")
_NOT_THE_PROJECTS = ("node_modules", "site-packages", "__pycache__")


@dataclass(frozen=True)
class Stored:
    """A save or a cache, and whether it may go."""

    path: str
    size: int | None
    owner: str  # a run's name, a run's id if it is not here, or "cache"
    why_kept: str  # nothing if it can be deleted
    delete: Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class _Run:
    folder: Path
    id: str
    backend: str
    needed: frozenset[str]  # the names of saves
    last_step: int
    doubt: str  # why none of its saves can be judged just now


def _save_names(text: str) -> set[str]:
    return set(_SAVE_NAME.findall(text))


def _saves_named_in(file: Path) -> set[str]:
    try:
        return _save_names(file.read_text(errors="replace")) if file.is_file() else set()
    except OSError as error:
        raise InputError(f"{file} cannot be read ({error.strerror}), so the saves that it needs are unknown.") from None


def _may_name_saves(file: Path) -> bool:
    """A checkpoint file may have been copied under any name."""
    if file.name in (AGENT_FILE, BEST) or file.match("*checkpoint*.json"):
        return True
    if file.suffix == ".json" and file.is_file():
        with suppress(OSError), file.open("rb") as opened:
            return b'"state_path"' in opened.read(4096)
    return False


def _read_run(folder: Path) -> _Run | None:
    was_held = is_held(folder)
    with reading_journal(folder) as journal:
        if journal.fact("experiment") is None:
            return None
        experiment, commits, is_partial = read_experiment(journal), commits_in(journal), missing_steps(journal)
        weights = [*weights_in_use(commits, experiment.config), *filter(None, [experiment.resumed])]
        needed = _save_names(f"{weights} {experiment.config.policy.base_model}")
        doubt = "its run is running" * (was_held or is_held(folder)) or "its journal lacks steps" * bool(is_partial)
        last_step = commits[-1].step if commits else -1
        return _Run(folder, journal.fact("id"), experiment.config.policy.backend, frozenset(needed), last_step, doubt)


def _walk(roots: Iterable[Path]) -> Iterator[Path]:
    """Yields each file under some folders once. It follows a link only where that is a run or an export."""
    seen = set[Path]()
    for root in roots:
        for place, folders, files in os.walk(root, followlinks=True):
            here = Path(place)
            is_a_detour = here != root and here.is_symlink() and not {JOURNAL, AGENT_FILE} & set(files)
            if is_a_detour or here.resolve() in seen:
                folders.clear()
                continue
            seen.add(here.resolve())
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_THE_PROJECTS)
            yield from (here / name for name in files)


class Project:
    """The runs, checkpoints and exports under some folders, and so the saves that they need."""

    def __init__(self, output_dir: Path) -> None:
        files = list(_walk([output_dir, Path()]))
        self._folders = [file.parent for file in files if file.name == JOURNAL]
        # A save is listed before its journal is read, so that none can be newer than what is known of its run.
        self._local = [save for folder in self._folders for save in sorted(folder.glob("weights/tgrpo-*"))]
        self._naming = list(filter(_may_name_saves, files))
        self._output_dir, self.notes = output_dir, list[str]()
        self._runs: list[_Run] = []
        self._needed: set[str] = set()

    def read(self) -> None:
        for folder in self._folders:
            try:
                self._runs += filter(None, [_read_run(folder)])
            except (InputError, OSError) as error:
                self.notes.append(f"The saves of {folder} are left alone. {error}")
        files = [*self._naming, *(file for folder in self._folders for file in folder.glob("checkpoint-step-*.json"))]
        self._needed = set[str]().union(*map(_saves_named_in, files), *(run.needed for run in self._runs))

    @property
    def backends(self) -> set[str]:
        return {run.backend for run in self._runs}

    def local_saves(self) -> list[Stored]:
        readable = {run.folder for run in self._runs}
        saves = (save for save in self._local if save.parent.parent in readable and not save.is_symlink())
        deleters = (HostedSave(str(save), _size_of(save), partial(in_thread, partial(_delete, save))) for save in saves)
        return self.judged(deleters, ())

    def judged(self, saves: Iterable[HostedSave], given_up: Collection[str]) -> list[Stored]:
        """Leaves out the saves that are not ours. `given_up` are the ids of runs that the user says are gone."""
        found = []
        for save in saves:
            if origin := origin_of(save.path):
                run_id, step = origin
                copies = [run for run in self._runs if run.id == run_id]
                owner = copies[0].folder.name if copies else run_id
                why = self._why_kept(save.path, step, copies, is_given_up=run_id in given_up)
                found.append(Stored(save.path, save.size, owner, why, save.delete))
        return found

    def _why_kept(self, path: str, step: int, copies: list[_Run], *, is_given_up: bool) -> str:
        if _save_names(path.rpartition("/")[2]) & self._needed:
            return "needed"
        if not copies:
            return "" if is_given_up else ELSEWHERE
        if any(step > run.last_step for run in copies):  # its update is paid for, and commits when the run continues
            return "needed"
        if doubt := next((run.doubt for run in copies if run.doubt), ""):
            return doubt
        is_asked_for = any(run.folder.resolve().is_relative_to(self._output_dir.resolve()) for run in copies)
        return "" if is_asked_for else f"its run is not in {self._output_dir}"


def _delete(save: Path) -> None:
    delete_save(save)
    if save.exists():
        raise InputError(f"{save} holds files that tgrpo did not write, or that cannot be deleted. They stay.")


def _size_of(folder: Path) -> int:
    return sum(file.lstat().st_size for file in folder.rglob("*") if file.is_file())


def caches(older_than_days: float) -> list[Stored]:
    """Returns the journals in which commands such as `rank` and `ask` keep what they have paid for."""
    found, places = [], (home / name for home in (cache_folder(), PROJECT_FOLDER) for name in _CACHES)
    for file in sorted(file for place in places for file in place.rglob(JOURNAL)):
        own = _cache_files(file.parent)
        is_recent = time.time() - max(each.stat().st_mtime for each in own) < older_than_days * 86400
        why = "in use" if is_held(file.parent) else f"used within {older_than_days:g} days" * is_recent
        size, delete = sum(each.stat().st_size for each in own), partial(in_thread, partial(_empty, file.parent))
        found.append(Stored(str(file.parent), size, "cache", why, delete))
    return found


def _cache_files(folder: Path) -> list[Path]:
    return [*folder.glob(f"{JOURNAL}*"), *folder.glob(STATUS_FILE)]


def _empty(folder: Path) -> None:
    """Folders inside it are other caches."""
    with hold_alone(folder):
        for file in _cache_files(folder):
            file.unlink(missing_ok=True)
