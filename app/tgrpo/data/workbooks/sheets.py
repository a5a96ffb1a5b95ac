"""A workbook's sheets, as rows of the text that each cell shows."""

import io
import zipfile
import zlib
from bisect import bisect_right
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.files import MAX_DATA_BYTES
from tgrpo.data.unpacking import check_unpacked, unpacked_size, workbook_sizes
from tgrpo.data.workbooks.appearance import Appearance, appearances
from tgrpo.data.workbooks.number_formats import UnknownFormat, shown

WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

Line = tuple[int, list[str]]
"""A row's number in its file, and its cells."""


class Formatted(str):
    """A number or a date as it is shown, such as 7.5%."""

    stored: str  # such as 0.075


@dataclass(frozen=True)
class Sheet:
    """One sheet's rows that are not empty."""

    name: str
    lines: list[Line]  # none if it is hidden
    is_hidden: bool = False
    warnings: tuple[str, ...] = ()  # what is not read as it is shown


def read_sheets(raw: bytes, path: Path) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

    check_unpacked([unpacked_size(raw)], path, MAX_DATA_BYTES)
    try:
        check_unpacked(workbook_sizes(raw), path, MAX_DATA_BYTES)
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        looks, warnings = _appearances(raw)
        return [
            _sheet(book.get_sheet_by_name(each.name), looks.get(each.name, Appearance()), warnings, path)
            if each.visible == SheetVisibleEnum.Visible
            else Sheet(each.name, [], is_hidden=True)
            for each in book.sheets_metadata
        ]
    except PasswordError:
        raise InputError(f"{path} has a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}). Save it again as xlsx or CSV.") from None


def _appearances(raw: bytes) -> tuple[dict[str, Appearance], list[str]]:
    try:
        return appearances(raw), []
    except Exception:  # the values of a file with damaged styles are still good
        return {}, ["its number formats cannot be read, so numbers and dates are as they are stored"]


def _sheet(sheet: Any, look: Appearance, warnings: list[str], path: Path) -> Sheet:
    rows, unknown = dict[int, list[str]](), set[str]()
    left = sheet.start[1] if sheet.start else 0
    for row, values in enumerate(sheet.iter_rows() if sheet.start else ()):
        if values.count("") == len(values):
            continue
        cells = [""] * left + [_stored(value) for value in values]
        for column, value in enumerate(values, left) if look.codes or look.texts else ():
            text = look.texts.get((row, column))
            if (code := look.codes.get((row, column))) and _has_a_format(value):
                try:
                    text = shown(value, code)
                except UnknownFormat:
                    unknown.add(code)
            if text and text != cells[column]:
                formatted = Formatted(text)
                formatted.stored, cells[column] = cells[column], formatted
        if any(cells):
            rows[row] = cells
    _fill_down(rows, [*look.merged, *(sheet.merged_cell_ranges or ())], path)
    warnings = warnings + [f"cells in the format {code} are read as they are stored" for code in sorted(unknown)]
    if look.uncomputed:
        advice = "Open it in a spreadsheet program, and save it"
        warnings.append(f"{look.uncomputed:,} formulas have no saved result, and are read as empty. {advice}")
    return Sheet(sheet.name, [(row + 1, cells) for row, cells in rows.items()], warnings=tuple(warnings))


def _has_a_format(value: object) -> bool:
    return isinstance(value, int | float | date | time | timedelta) and not isinstance(value, bool)


def _fill_down(rows: dict[int, list[str]], merged: list[Any], path: Path) -> None:
    """Gives a merged cell's text to each row that it spans, but for rows that hold nothing else."""
    numbers, size = list(rows), 0
    for (top, column), (bottom, _) in merged:
        if column < len(rows.get(top, ())):
            spanned = numbers[bisect_right(numbers, top) : bisect_right(numbers, bottom)]
            check_unpacked([size := size + len(spanned) * (len(rows[top][column]) + 1)], path, MAX_DATA_BYTES)
            for row in spanned:
                rows[row][column] = rows[top][column]


def _stored(value: object) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n").strip()
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value).upper() if isinstance(value, bool) else str(value)
