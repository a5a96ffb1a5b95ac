"""The runs in the folder that a viewer was given. Nothing outside it is read, and no run is changed."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.runtime.journal import FORMAT_VERSION, JOURNAL, Journal
from tgrpo.session.folders import is_held, open_to_view

_DEPTH = 3  # of folders, in which runs are looked for
_WITHOUT_RUNS = ("evaluations", "node_modules", "site-packages", "weights")


class NotFound(InputError):
    """An address names something that is not there."""


class RunFolders:
    """Finds runs by name, and opens their journals."""

    def __init__(self, root: Path, only: Mapping[str, Path] | None = None) -> None:
        """With `only`, it has just those runs, wherever they are."""
        self.root, self._only = root.resolve(), only
        self._migrated: dict[Path, tuple[object, Journal]] = {}  # temporary copies of earlier formats
        self._migrating = threading.RLock()

    def holds(self, path: Path) -> bool:
        """Returns whether a path, with its links followed, may be read."""
        return self._only is not None or path.resolve().is_relative_to(self.root)

    def runs(self) -> dict[str, Path]:
        """A run's name is its path from the root."""
        if self._only is not None:
            return dict(self._only)
        found = {}
        for place, folders, files in os.walk(self.root):
            parts = Path(place).relative_to(self.root).parts
            if JOURNAL in files and all(self.holds(Path(place, name)) for name in files if name.startswith(JOURNAL)):
                found[os.fsencode("/".join(parts) or self.root.name).decode(errors="backslashreplace")] = Path(place)
            is_a_leaf = JOURNAL in files or len(parts) == _DEPTH
            folders[:] = [] if is_a_leaf else sorted(n for n in folders if n[0] != "." and n not in _WITHOUT_RUNS)
        return found

    def folder(self, name: str) -> Path:
        if folder := self.runs().get(name):
            return folder
        raise NotFound(f"There is no run {name} here.")

    def read(self, file: Path) -> bytes | None:
        try:
            return file.read_bytes() if self.holds(file) and file.is_file() else None
        except OSError:
            return None

    @contextmanager
    def journal(self, folder: Path) -> Iterator[Journal]:
        """A journal of an earlier format is migrated once, for as long as its file stays the same."""
        stamp = [
            (file.stat().st_mtime_ns, file.stat().st_size)
            for file in folder.glob(f"{JOURNAL}*")
            if "-shm" not in file.name
        ]
        if self._migrated.get(folder, [None])[0] != stamp:
            journal = open_to_view(folder, is_idle=not is_held(folder))
            if journal.stored_version == FORMAT_VERSION:
                self._migrated.pop(folder, None)
                with closing(journal):
                    yield journal
                return
            self._migrated[folder] = stamp, journal
        with self._migrating:
            yield self._migrated[folder][1]
