"""What the commands that pay a teacher share: naming it, and writing its files without losing the user's edits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tgrpo.api.configuring import Invocation
from tgrpo.data.rows import read_rows
from tgrpo.errors import InputError
from tgrpo.files import json_line, keep_a_copy, write_atomically
from tgrpo.log import log
from tgrpo.runs.folder import writing_to
from tgrpo.settings.config import Config
from tgrpo.settings.loading import Layer

WRITER = "written_by"  # the column that marks a row as model-written


def with_teacher(invocation: Invocation, teacher: str) -> Invocation:
    """`teacher` is BACKEND:MODEL, or empty for the config's own."""
    if not teacher:
        return invocation
    backend, colon, model = teacher.partition(":")
    if not colon:
        raise InputError(f"--teacher {teacher}: write BACKEND:MODEL, such as openai:gpt-4.1-mini.")
    layer = Layer("--teacher", {"teacher.backend": backend, "teacher.model": model})
    return replace(invocation, overrides=(layer, *invocation.overrides))


def written_by(config: Config) -> dict[str, str]:
    return {WRITER: f"model: {config.teacher.model}"}


def check_is_ours(file: Path) -> None:
    """Raises if a file holds anything but what a teacher wrote, which alone may be replaced."""
    if file.is_file() and file.stat().st_size:
        with suppress(InputError):
            if any(WRITER in row for _, row in read_rows(file)):
                return
        raise InputError(f"{file} exists, and no teacher wrote it. Choose another --output, or delete it.")


def write_keeping_edits(file: Path, rows: Sequence[object]) -> None:
    """Writes rows. If that drops or changes a row of the file, a copy of it is kept first."""
    lines = list(map(json_line, rows))
    with writing_to(file):
        if file.is_file() and not set(file.read_bytes().splitlines(keepends=True)) <= set(lines):
            log.info(f"{file} had other rows, which are kept in {keep_a_copy(file)}")
        write_atomically(file, b"".join(lines))
