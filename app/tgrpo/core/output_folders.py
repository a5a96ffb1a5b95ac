"""Outputs of several files, such as an index or an export, under the rule in `ownership`.

The new folder is built beside the old one, is given the user's own files, and takes the old one's place in one step.
"""

import ctypes
import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.files import sha256_of, writing_to
from tgrpo.core.log import log
from tgrpo.core.ownership import MANIFEST, keep_a_copy, not_ours, note, note_as_ours, versions_written

_WHOLE = "."  # under this name, the manifest says what kind of output the folder as a whole is
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS


def files_under(folder: Path) -> list[Path]:
    """Returns all files and links in a folder and its subfolders. Links are not followed."""
    found = (Path(root, name) for root, folders, files in os.walk(folder) for name in (*folders, *files))
    return sorted(path for path in found if path.is_symlink() or not path.is_dir())


@dataclass(frozen=True)
class OutputFolder:
    """A folder that a command writes whole."""

    path: Path
    noun: str  # what it holds, such as "an index"
    # The files that an earlier release wrote in a folder, if that is such an output of its.
    earlier_files: Callable[[Path], Collection[Path]] = lambda folder: ()
    editable: Collection[str] = ()  # names that people edit, of which an earlier release's are copied beside it

    def own_files(self) -> set[Path]:
        """Returns the files in it that we wrote, whether or not they have been edited."""
        versions = versions_written(self.path)
        if self.noun not in versions.get(_WHOLE, ()):
            return set(self.earlier_files(self.path))
        return {self.path / name for name in (*versions, MANIFEST)} & set(files_under(self.path))

    def check(self) -> set[Path]:
        """Returns the files that may be replaced, or raises if the folder is not ours to replace."""
        path, real = self.path, self.path.resolve()
        if not path.exists():
            return set()
        if Path.cwd().is_relative_to(real) or real.is_mount():
            raise InputError(f"{path} is in use, and cannot be replaced. Give --output a folder inside it.")
        own = self.own_files() if path.is_dir() else set()
        if not own and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} exists and is not {self.noun}. Choose another --output.")
        versions = versions_written(path)
        for file in sorted(own):
            ours = versions.get(file.relative_to(path).as_posix())
            if file.is_symlink() or (ours and sha256_of(file) not in ours):
                raise not_ours(file, was_edited=True)
        return own

    @contextmanager
    def replaced(self) -> Iterator[Path]:
        """Yields an empty folder to fill, which then takes this one's place. Its parent may hold scratch files."""
        real = self.path.resolve()
        with writing_to(self.path), _scratch_for(real) as scratch:
            self.check()
            (fresh := scratch / "new").mkdir()
            yield fresh
            note_as_ours(fresh, files_under(fresh))
            note(fresh, _WHOLE, self.noun)
            if not real.exists():
                fresh.rename(real)
                return
            self._take_users_files_to(fresh)
            if not _exchange(fresh, real):
                real.rename(scratch / "old")
                fresh.rename(real)

    def _take_users_files_to(self, fresh: Path) -> None:
        own, is_earlier = self.check(), _WHOLE not in versions_written(self.path)
        for file in files_under(self.path):
            twin = fresh / file.relative_to(self.path)
            if file == self.path / MANIFEST:  # it may list other outputs that were put in the folder
                for name, checksums in versions_written(self.path).items():
                    for checksum in checksums if self.path / name not in own and name != _WHOLE else ():
                        note(fresh, name, checksum)
            elif file not in own:
                if twin.exists() or any(parent.is_file() for parent in twin.parents):
                    raise not_ours(file, was_edited=False)
                twin.parent.mkdir(parents=True, exist_ok=True)
                try:
                    os.link(file, twin, follow_symlinks=False)
                except OSError:  # not every file system has hard links
                    shutil.copy2(file, twin, follow_symlinks=False)
            elif is_earlier and file.name in self.editable and twin.exists() and sha256_of(file) != sha256_of(twin):
                log.warning(f"{file} may hold edits of yours, so it is kept as {keep_a_copy(file, self.path.parent)}")
        for root, folders, files in os.walk(self.path):
            if (twin := fresh / Path(root).relative_to(self.path)).is_dir() or not (folders or files):
                twin.mkdir(parents=True, exist_ok=True)
                shutil.copymode(root, twin)


@contextmanager
def _scratch_for(folder: Path) -> Iterator[Path]:
    """Holds the hidden folder in which `folder` is built. What a killed command left in it is cleared away."""
    scratch = folder.with_name(f".{folder.name}.partial")
    scratch.mkdir(parents=True, exist_ok=True)
    with (scratch / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another tgrpo command is writing {folder}. Wait for it to end.") from None

        def clear() -> None:
            if (scratch / "old").exists() and not folder.exists():
                (scratch / "old").rename(folder)
            for left in scratch.iterdir():
                if left.is_dir():
                    shutil.rmtree(left)

        clear()
        try:
            yield scratch
        finally:
            clear()
            shutil.rmtree(scratch, ignore_errors=True)


def _exchange(one: Path, other: Path) -> bool:
    """Swaps two folders in one step. Returns False where the file system cannot, as over NFS."""
    system, paths = ctypes.CDLL(None), (os.fsencode(one), os.fsencode(other))
    if sys.platform == "darwin":
        return bool(system.renamex_np(*paths, _EXCHANGE) == 0)
    # Both paths are absolute, so the folders that they would be relative to do not matter.
    return hasattr(system, "renameat2") and system.renameat2(0, paths[0], 0, paths[1], _EXCHANGE) == 0
