"""The files in a folder of documents, and what is passed over."""

import os
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.text import excerpt

_HIDDEN_STARTS = (".", "~$", "__MACOSX")  # the second is Office's lock on an open file


@dataclass
class Listing:
    """Names are relative to the folder."""

    files: dict[str, Path] = field(default_factory=dict)
    passed_over: list[tuple[str, str]] = field(default_factory=list)  # each with its reason


def list_folder(root: Path, without: Iterable[Path]) -> Listing:
    """Follows links, but enters each folder once, under its own name if it has one. `without` is left out."""
    listing, hidden, seen = Listing(), list[Path](), dict[str, str]()
    folders, links, left_out = deque([root]), deque[Path](), set(map(os.path.realpath, without))

    def name(path: Path) -> str:
        return path.relative_to(root).as_posix().encode(errors="backslashreplace").decode()

    files = []
    while folders or links:
        folder = (folders or links).popleft()
        if (real := os.path.realpath(folder)) in left_out:
            continue
        if real in seen:
            listing.passed_over.append((name(folder), f"it links to a folder that is read already, as {seen[real]}"))
            continue
        if folder != root and Path(os.path.realpath(root)).is_relative_to(real):
            listing.passed_over.append((name(folder), "it links to a folder that holds this one"))
            continue
        seen[real] = name(folder)
        try:
            for entry in sorted(folder.iterdir()):
                if entry.name.startswith(_HIDDEN_STARTS):
                    hidden.append(entry)
                elif os.path.isdir(entry):  # noqa: PTH112, since Path.is_dir raises where it has no permission
                    (links if entry.is_symlink() else folders).append(entry)
                elif os.path.realpath(entry) not in left_out:
                    files.append(entry)
        except OSError as error:
            if folder == root:
                raise InputError(f"{root} cannot be read: {error.strerror}.") from None
            listing.passed_over.append((name(folder), f"this folder cannot be read: {error.strerror}"))
    listing.files = {name(file): file for file in sorted(files)}
    if names := [name(entry) for entry in sorted(hidden)]:
        others = f", nor are {len(names) - 1:,} more: {excerpt(', '.join(names[1:]), 300)}" if names[1:] else ""
        listing.passed_over.append((names[0], f"it is hidden, so it is not read{others}"))
    return listing
