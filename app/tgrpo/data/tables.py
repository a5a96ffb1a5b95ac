"""Reading CSV, TSV and workbooks as people save them: any separator, empty rows, and titles above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.data.workbooks.sheets import Formatted, Line, Sheet, read_sheets

_ONE_COLUMN = "\x1f"  # a separator that text does not hold, so that a lone column keeps its commas
_SEPARATORS = (_ONE_COLUMN, "\t", ",", ";", "|")
_HEADER_WITHIN = 50  # rows that are not empty
_SAMPLE_CHARS = 100_000


class Cell(str):
    """A table's text, which may stand for a list, since a cell cannot hold one."""

    stored: str | None = None  # the number or date behind it, if a workbook shows that in a format


def as_stored(value: object) -> object:
    """Returns 0.075 for a cell that shows 7.5%, and any other value as it is."""
    return value.stored if isinstance(value, Cell) and value.stored else value


def _cell(text: str) -> Cell:
    cell = Cell(text)
    if isinstance(text, Formatted):
        cell.stored = text.stored
    return cell


@dataclass(frozen=True)
class Layout:
    """How to find a table's header."""

    is_known: Callable[[str], bool]  # whether a reader looks for a column of this name
    sheet: str = ""
    lone_column: str = ""  # what the lines of a .txt file without a header are
    on_title_rows: Callable[[str], None] = lambda text: None  # is given what stands above the header
    read_sheets: Callable[[bytes, Path], list[Sheet]] = read_sheets


class _Header(NamedTuple):
    """The better header is the greater one: it has more known names, or else more names."""

    known: int
    width: int
    earliness: int  # minus the number of rows above it


def column_name(text: str) -> str:
    """Returns a name in the form that names are compared in, so that "Reference Answer" is reference_answer."""
    return re.sub(r"[\s_-]+", "_", text.strip(" \t\n\xa0\ufeff:*").lower())


def text_rows(text: str, path: Path, layout: Layout) -> Iterator[tuple[str, dict[str, object]]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    text = re.sub(r'\A"?sep=."?(?=\n)', "", text.rstrip("\x1a"))  # a line for Excel alone

    def sample(separator: str) -> list[Line]:
        cells = csv.reader(io.StringIO(text[:_SAMPLE_CHARS]), delimiter=separator, skipinitialspace=True)
        return list(islice(_filled(enumerate(cells)), _HEADER_WITHIN))

    def fit(separator: str) -> tuple[int, ...]:
        """Sniffers go by counts alone, which titles and commas in prose mislead, so known names come first."""
        header = _header_among(lines := sample(separator), layout)
        if header.known or not lines:
            return header
        width = len(lines[-header.earliness][1])
        is_regular = sum(len(cells) == width > 1 for _, cells in lines) > len(lines) / 2
        return 0, is_regular, header.width if is_regular or header.earliness == 0 else 0

    separator = max(_SEPARATORS, key=fit)
    header = _header_among(sample(separator), layout)
    has_header = header.known and (header.earliness == 0 or header.width > 1)
    if not has_header and layout.lone_column and path.suffix.lower() == ".txt":
        lines = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
        return ((f"{path}, line {number}", {layout.lone_column: line}) for number, line in lines if line)
    return under_the_header(list(_filled(_split(text, separator, path))), f"{path}, line", layout)


def _split(text: str, separator: str, path: Path) -> list[Line]:
    """Returns the rows. Files with tabs or one column are often written with no regard to quotes."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    lines, number = [], 1
    try:
        for cells in reader:
            lines.append((number, cells))
            number = reader.line_num + 1
    except csv.Error:
        quotes_are_text = not any("\n" in cell for _, cells in lines for cell in cells)
        if separator in ("\t", _ONE_COLUMN) and quotes_are_text:
            return list(enumerate((line.split(separator) for line in text.split("\n")), 1))
        advice = 'Close it, and double each quote inside a cell: "a ""quoted"" word".'
        raise InputError(f"{path}, line {number}: a quote does not end where its cell does. {advice}") from None
    return lines


def workbook_rows(raw: bytes, path: Path, layout: Layout) -> Iterator[tuple[str, dict[str, object]]]:
    visible = {sheet.name: sheet for sheet in layout.read_sheets(raw, path) if not sheet.is_hidden}
    sheets = {name: sheet.lines for name, sheet in visible.items()}
    if layout.sheet and len(sheets) > 1:
        fitting = [name for name in sheets if column_name(name) == column_name(layout.sheet)]
        if not fitting:
            raise InputError(f"data.sheet: {path} has no sheet {layout.sheet}. It has: {', '.join(sheets)}.")
    else:
        known = {name: _header_among(lines, layout).known for name, lines in sheets.items() if len(lines) > 1}
        fitting = [name for name in known if known[name]] or list(known)[:1]
    if len(fitting) > 1:
        advice = "Save one as a file of its own, or for questions choose it with --set data.sheet=NAME."
        raise InputError(f"{path} has several sheets that could be meant: {', '.join(fitting)}. {advice}")
    for name in fitting:
        for warning in visible[name].warnings:
            log.warning(f"{path}, sheet {name}: {warning}.")
        yield from under_the_header(sheets[name], f"{path}, sheet {name}, row", layout)


def _filled(lines: Iterable[tuple[int, Iterable[str]]]) -> Iterator[Line]:
    for number, given in lines:
        if any(cells := [cell.strip() for cell in given]):
            yield number, cells


def _header_among(lines: Iterable[Line], layout: Layout) -> _Header:
    """Returns the earliest row with the most known names. A row of one cell may be a title, so a wider one beats it."""
    candidates = [
        _Header(sum(map(layout.is_known, cells)), sum(map(bool, cells)), -above)
        for above, (_, cells) in enumerate(islice(lines, _HEADER_WITHIN))
    ]
    widest = max((row.width for row in candidates), default=0)

    def rank(row: _Header) -> tuple[int, bool, int]:
        return row.known, row.width > (1 if row.known else max(1, widest // 2)), row.earliness

    return max(candidates, key=rank, default=_Header(0, 0, 0))


def under_the_header(lines: Sequence[Line], place: str, layout: Layout) -> Iterator[tuple[str, dict[str, object]]]:
    """Yields each row's filled cells by name. Columns of one name give a list."""
    if not lines:
        return
    above = -_header_among(lines, layout).earliness
    if len(lines) > above + 1 and all(
        sum(map(layout.is_known, c)) == sum(map(bool, c)) == 1 for _, c in lines[above : above + 2]
    ):
        above += 1  # a lone column under the title "Questions"
    if above:
        layout.on_title_rows(" ".join(cell for _, cells in lines[:above] for cell in cells))
    header = lines[above][1]
    names = [name.lower() or f"column {number}" for number, name in enumerate(header, 1)]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    for number, cells in lines[above + 1 :]:
        if any(cells[len(names) :]):
            advice = "Put quotes around a cell that holds the separator, or name the further column."
            raise InputError(f"{place} {number}: it has {len(cells)} cells, but the header has {len(names)}. {advice}")
        if cells == header:  # joined files repeat it
            continue
        row: dict[str, Any] = {name: None for name, written in zip(names, header, strict=True) if written}
        for name, cell in zip(names, cells, strict=False):
            if cell:
                row[name] = [*(row[name] or []), _cell(cell)] if name in repeated else _cell(cell)
        yield f"{place} {number}", row
