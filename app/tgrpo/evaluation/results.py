"""Where an evaluation's results go, and writing them so that nothing that was paid for is lost."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import orjson

from tgrpo.core.errors import InputError
from tgrpo.core.files import json_document
from tgrpo.core.log import log
from tgrpo.core.ownership import keep_a_copy, write_lines, write_output
from tgrpo.core.text import digest
from tgrpo.data.rows import read_rows
from tgrpo.evaluation.base import ScoreRow

SETTINGS = "settings.json"
_RESULTS = (SETTINGS, "articles.jsonl", "*results.jsonl", "*summary.json")
_UNPAID = ("missing", "unscored")
MARK = "scored_on"  # a digest of what a row's scores rest on
Rows = dict[str, ScoreRow]
"""Rows of results, by question id."""


def folder_name(text: str) -> str:
    """Returns any text as a safe name for one folder."""
    name = re.sub(r"[^A-Za-z0-9._-]+", "--", text)
    return name if 0 < len(name) <= 200 and name.strip(".") else f"{name[:180]}--{digest(text)}"


def file_label(file: Path) -> str:
    """Returns a folder name for a file's results. It differs for two files of one name."""
    return f"{folder_name(file.stem)}-{digest(str(file.resolve()))[:6]}"


def stored_rows(file: Path) -> Rows:
    """Returns a file's rows, or none if it is absent or damaged."""
    try:
        return {str(row.get("id")): row for _, row in read_rows(file)}
    except InputError:
        return {}


def stored_object(file: Path) -> dict[str, Any]:
    """Returns a JSON file's object, or an empty one if it is absent or damaged."""
    try:
        return dict(orjson.loads(file.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def settings_in(folder: Path) -> dict[str, Any]:
    """Returns the settings that a folder was claimed for, if any."""
    settings = stored_object(folder / SETTINGS).get("settings")
    return settings if isinstance(settings, dict) else {}


def claim_for(settings: dict[str, Any], folder: Path) -> None:
    """Marks a folder as holding the results of these settings.

    Results of other settings move to a folder beside it. The journals stay, so going back is free.
    """
    before = settings_in(folder) or settings
    if differing := [key for key in before | settings if before.get(key) != settings.get(key)]:
        aside = folder.with_name(f"{folder.name}--earlier-{digest(before)[:6]}")
        for file in {file for pattern in _RESULTS for file in folder.rglob(pattern)}:
            target = aside / file.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.name != SETTINGS and target.is_file():
                keep_a_copy(target)
            file.replace(target)
        log.warning(f"earlier results had other settings, and are now in {aside}", differing=", ".join(differing))
    write_output(folder / SETTINGS, json_document({"format_version": 1, "settings": settings}))


class ResultsFile:
    """A JSONL file with a row for each question, which several commands may fill in turn.

    A row of an earlier command stays for as long as it is about the same thing. Before any row is changed or dropped,
    the file is copied to `earlier-<digest>-<name>`.
    """

    def __init__(
        self,
        path: Path,
        marks: Mapping[str, str | None],
        upgrade: Callable[[Rows], Rows] = lambda rows: rows,
        claim: Callable[[], None] = lambda: None,
    ) -> None:
        """`marks` has every question's id, in order, with a digest of what its row rests on, or None to store none.

        `upgrade` brings the rows of earlier releases up to date as they are read. `claim` precedes the first save.
        """
        self.path, self._marks, self._upgrade, self._claim = path, marks, upgrade, claim
        self._earlier: Rows | None = None
        self._has_copy = False

    def finished(self, *, or_unmarked: bool = False) -> set[str]:
        """Returns the ids whose stored rows still hold, and in which nothing failed."""
        rows = self._upgrade(stored_rows(self.path))
        marks = {name: row.get(MARK) for name, row in rows.items() if not row.get("error")}
        return {name for name, mark in marks.items() if (mark == self._marks.get(name) if mark else or_unmarked)}

    def save(self, new: Iterable[ScoreRow]) -> list[ScoreRow]:
        """Writes the new rows among the earlier ones that still hold, and returns them all."""
        if self._earlier is None:  # read only now, when the folder is held
            self._claim()
            if not (stored := stored_rows(self.path)):
                self._copy()  # in case it is damaged
            self._earlier = self._upgrade(stored)
        rows = {name: row for name, row in self._earlier.items() if row.get(MARK) in (None, self._marks.get(name))}
        for row in new:
            mark = self._marks[name := str(row["id"])]
            if not (row.get("status") == "missing" and name in rows and rows[name].get(MARK)):
                rows[name] = orjson.loads(orjson.dumps(row | ({MARK: mark} if mark else {})))
        paid = ((name, row) for name, row in self._earlier.items() if row.get("status") not in _UNPAID)
        if not self._has_copy and any(not row.items() <= rows.get(name, {}).items() for name, row in paid):
            self._copy()
        ordered = [rows[name] for name in dict.fromkeys([*self._marks, *rows]) if name in rows]
        write_lines(self.path, ordered)
        return ordered

    def _copy(self) -> None:
        if self.path.is_file() and self.path.stat().st_size:
            copy, self._has_copy = keep_a_copy(self.path), True
            log.info(f"some rows of {self.path.name} are being replaced; the file as it was is kept in {copy}")
