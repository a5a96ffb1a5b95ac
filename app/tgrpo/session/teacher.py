"""What the commands that pay a teacher share: naming it, and marking what it wrote."""

from dataclasses import replace
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.loading import Layer
from tgrpo.data.rows import read_rows
from tgrpo.session.configuring import Invocation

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


def is_a_teachers(file: Path) -> bool:
    return any(WRITER in row for _, row in read_rows(file))
