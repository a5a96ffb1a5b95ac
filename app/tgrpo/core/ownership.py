"""The one rule for outputs: we replace or delete only a file that we wrote, and that nobody has edited since.

Each folder that we write to has a manifest, `.tgrpo-outputs`, with a line of JSON for every version of a file that we
put there: its name and its SHA-256. A line is added before its file takes its place, so whenever a process is killed,
the file that is there, old or new, is known to be ours.

Earlier releases and the recipe kept no manifest. Their outputs are recognised by their content, and since an edit to
one cannot be ruled out, a copy is kept when it is replaced.
"""

import fcntl
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import orjson

from tgrpo.core.errors import InputError
from tgrpo.core.files import json_line, sha256_of, write_atomically, writing_to
from tgrpo.core.log import log

MANIFEST = ".tgrpo-outputs"
Recogniser = Callable[[Path], bool]
"""Tells whether a file that is in no manifest is what an earlier release, or the recipe, wrote there."""


def versions_written(folder: Path) -> dict[str, set[str]]:
    """Returns the SHA-256 of each version that we wrote, by the file's path within the folder."""
    versions = defaultdict[str, set[str]](set)
    with suppress(FileNotFoundError, NotADirectoryError):
        for line in (folder / MANIFEST).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a full disk may have cut a line short
                name, checksum = orjson.loads(line)
                versions[name].add(checksum)
    return dict(versions)


def note_as_ours(folder: Path, files: Iterable[Path]) -> None:
    """Adds files in a folder to its manifest, as they are."""
    for file in files:
        note(folder, file.relative_to(folder).as_posix(), sha256_of(file))


def note(folder: Path, name: str, checksum: str) -> None:
    with (folder / MANIFEST).open("ab") as manifest:
        manifest.write(b"\n" + orjson.dumps([_printable(name), checksum]))


def _printable(name: str) -> str:
    """A file's name need not be valid UTF-8, as JSON must be."""
    return os.fsencode(name).decode(errors="backslashreplace")


def not_ours(file: Path, *, was_edited: bool) -> InputError:
    cause = "has been edited since tgrpo wrote it" if was_edited else "exists, and tgrpo did not write it"
    return InputError(f"{file} {cause}, so it is left as it is. Move it away, or have the output go elsewhere.")


def check_replaceable(path: Path, is_earlier_output: Recogniser = lambda path: False) -> None:
    """Raises if writing to `path` would replace something that is the user's. Call it before anything is paid for."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'train.jsonl'}.")
    if blocking := next((parent for parent in path.parents if parent.exists() and not parent.is_dir()), None):
        raise InputError(f"{path} cannot be written, because {blocking} is not a folder.")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    real = path.resolve()
    with writing_to(path):
        ours = versions_written(real.parent).get(_printable(real.name), set())
        with suppress(InputError):  # what cannot be read is no earlier output
            if real.is_file() and (sha256_of(real) in ours if ours else is_earlier_output(path)):
                return
    raise not_ours(path, was_edited=bool(ours))


def write_output(path: Path, content: bytes | Iterable[bytes]) -> bool:
    """Writes a file whole or not at all, and returns whether it changed.

    What is there and not provably ours is first copied beside it. That covers an earlier release's output, an edit
    made while the command ran, and the files that a run must bring up to date to go on.
    """
    real = path.resolve()
    partial, name = real.with_name(f".{real.name}.partial"), _printable(real.name)
    with writing_to(path):
        real.parent.mkdir(parents=True, exist_ok=True)
        with (real.parent / MANIFEST).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                with partial.open("wb") as file:
                    file.writelines([content] if isinstance(content, bytes) else content)
                new, old = sha256_of(partial), sha256_of(real) if real.exists() else None
                ours = versions_written(real.parent).get(name, set())
                if new not in ours:
                    note(real.parent, name, new)
                if new == old:
                    return False
                if old:
                    shutil.copymode(real, partial)
                    if old not in ours and real.stat().st_size:
                        log.warning(f"{path} may hold edits of yours, so it is kept as {keep_a_copy(real).name}")
                partial.replace(real)
                return True
            finally:
                partial.unlink(missing_ok=True)
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough while a forked child lives


def write_lines(path: Path, rows: Iterable[object]) -> bool:
    return write_output(path, map(json_line, rows))


def keep_a_copy(file: Path, folder: Path | None = None) -> Path:
    """Copies a file to earlier-<digest>-<name>, beside it or in `folder`."""
    copy = (folder or file.parent) / f"earlier-{sha256_of(file)[:6]}-{file.name}"
    while copy.exists() and sha256_of(copy) != sha256_of(file):  # the user went on working in an earlier copy
        copy = copy.with_name(f"earlier-{copy.name}")
    write_atomically(copy, file.read_bytes())
    return copy


def check_output(output: Path, source: Path, is_earlier_output: Recogniser) -> None:
    """Raises if --output would replace the input, or anything else that is the user's."""
    if output.resolve() == source.resolve():
        raise InputError(f"--output {output} is the input. Name another file.")
    check_replaceable(output, is_earlier_output)
