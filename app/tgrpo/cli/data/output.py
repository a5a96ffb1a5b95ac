"""Checking `--output` before any work."""

from pathlib import Path

from tgrpo.errors import InputError


def check_output(output: Path, source: Path) -> None:
    if output.is_dir():
        raise InputError(f"--output {output} is a folder. Name a file, such as {output / 'train.jsonl'}.")
    if output.resolve() == source.resolve():
        raise InputError(f"--output {output} is the input. Name another file.")
