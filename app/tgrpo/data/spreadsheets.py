"""Writing rows as JSONL, CSV, TSV or xlsx, so that a spreadsheet never takes a user's text for a formula."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from tgrpo.core.ownership import write_lines, write_output
from tgrpo.data.values import is_empty

SUFFIXES = (".jsonl", ".csv", ".tsv", ".xlsx")
_FORMULA = re.compile(r"[\s\ufeff]*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?(e-\d+)?")
_LONGEST_CELL = 32_767  # Excel's limit


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes the format that the file's name calls for."""
    if (suffix := path.suffix.lower()) == ".jsonl":
        write_lines(path, rows)
        return
    names = list(dict.fromkeys(name for row in rows for name in row))
    grid = [names, *([_text(row.get(name)) for name in names] for row in rows)]
    write_output(path, _workbook(grid) if suffix == ".xlsx" else _delimited(grid, "," if suffix == ".csv" else "\t"))


def _text(value: object) -> str:
    if isinstance(value, list | tuple) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    return "" if is_empty(value) else value if isinstance(value, str) else orjson.dumps(value).decode()


def _delimited(grid: Sequence[Sequence[str]], separator: str) -> bytes:
    """These formats have no types, so an apostrophe goes before what would be run as a formula."""
    written = io.StringIO()
    guarded = ([f"'{c}" if _FORMULA.match(c) and not _NUMBER.fullmatch(c) else c for c in row] for row in grid)
    csv.writer(written, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(guarded)
    text = written.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark to read UTF-8


def _workbook(grid: Sequence[Sequence[str]]) -> bytes:
    """Every cell is typed as text. What is too long for one goes on in further columns."""
    import xlsxwriter

    written = io.BytesIO()
    with xlsxwriter.Workbook(written, {"in_memory": True}) as book:
        sheet, style, place = book.add_worksheet(), book.add_format({"num_format": "@", "valign": "top"}), 0
        for name, *cells in zip(*grid, strict=True):
            for start in range(0, max([1, *map(len, cells)]), _LONGEST_CELL):
                parts = [f"{name} (continued)" if start else name, *(c[start : start + _LONGEST_CELL] for c in cells)]
                for row, text in enumerate(parts):
                    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own markup
                        sheet.write_rich_string(row, place, text[:1], style, text[1:2], text[2:], style)
                    elif text:
                        sheet.write_string(row, place, text, style)
                place += 1
    return written.getvalue()
