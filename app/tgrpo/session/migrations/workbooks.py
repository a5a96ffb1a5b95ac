"""Workbooks as earlier releases read them: values as they are stored, and a merged cell only in its first place."""

import io
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path

from tgrpo.data.workbooks.sheets import Sheet, read_sheets


def stored_sheets(raw: bytes, path: Path) -> list[Sheet]:
    from python_calamine import CalamineWorkbook

    visible = [sheet for sheet in read_sheets(raw, path) if not sheet.is_hidden]  # it refuses a damaged or huge file
    book = CalamineWorkbook.from_filelike(io.BytesIO(raw))

    def as_stored(sheet: Sheet) -> Sheet:
        grid = book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
        lines = ((number, [_text(value).strip() for value in row]) for number, row in enumerate(grid, 1))
        return replace(sheet, lines=[(number, cells) for number, cells in lines if any(cells)], warnings=())

    return list(map(as_stored, visible))


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value).replace("\r\n", "\n")
