"""What calamine does not tell of a sheet: each cell's number format, and for ods its shown text and merged cells."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from xml.etree import ElementTree

from tgrpo.data.unpacking import column_number

Place = tuple[int, int]
"""A row and a column, both counted from 0."""

# The codes that a file gives by number alone. Those that follow the reader's system, such as 14, are left out.
_BUILT_IN = {
    1: "0",
    2: "0.00",
    3: "#,##0",
    4: "#,##0.00",
    9: "0%",
    10: "0.00%",
    11: "0.00E+00",
    12: "# ?/?",
    13: "# ??/??",
    **dict.fromkeys((5, 6), "$#,##0;($#,##0)"),
    **dict.fromkeys((7, 8), "$#,##0.00;($#,##0.00)"),
    15: "d-mmm-yy",
    16: "d-mmm",
    17: "mmm-yy",
    18: "h:mm AM/PM",
    19: "h:mm:ss AM/PM",
    20: "h:mm",
    21: "h:mm:ss",
    **dict.fromkeys((37, 38, 41), "#,##0;(#,##0)"),
    **dict.fromkeys((39, 40, 43), "#,##0.00;(#,##0.00)"),
    45: "mm:ss",
    46: "[h]:mm:ss",
    47: "mm:ss.0",
    48: "##0.0E+0",
}
_FORMULA = re.compile(rb"<(\w+:)?f[\s>]")
_TABLE, _OFFICE, _TEXT = (f"{{urn:oasis:names:tc:opendocument:xmlns:{n}:1.0}}" for n in ("table", "office", "text"))


@dataclass
class Appearance:
    """How one sheet's values are shown."""

    codes: dict[Place, str] = field(default_factory=dict)
    texts: dict[Place, str] = field(default_factory=dict)
    merged: list[tuple[Place, Place]] = field(default_factory=list)  # first and last cells
    uncomputed: int = 0  # formulas that were saved without their results


def appearances(raw: bytes) -> dict[str, Appearance]:
    """Returns each sheet's, by name."""
    if not zipfile.is_zipfile(io.BytesIO(raw)):
        return dict(_xls(raw))
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        return dict(_ods(archive) if "content.xml" in archive.namelist() else _xlsx(archive))


def _xls(raw: bytes) -> Iterator[tuple[str, Appearance]]:
    import xlrd

    book = xlrd.open_workbook(file_contents=raw, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    keys = [style.format_key for style in book.xf_list]
    codes = [_BUILT_IN.get(key) or (book.format_map[key].format_str if key > 49 else "") for key in keys]
    for sheet in book.sheets():
        cells = (((r, c), cell) for r, row in enumerate(sheet.get_rows()) for c, cell in enumerate(row))
        numeric = (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE)
        yield sheet.name, Appearance({place: codes[cell.xf_index] for place, cell in cells if cell.ctype in numeric})


def _xlsx(archive: zipfile.ZipFile) -> Iterator[tuple[str, Appearance]]:
    members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

    def part(name: str) -> ElementTree.Element:
        return ElementTree.fromstring(archive.read(members[name]) if name in members else "<none/>")

    styles = part("xl/styles.xml")
    own = {int(each.attrib["numFmtId"]): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
    codes = [(_BUILT_IN | own).get(int(each.get("numFmtId", 0)), "") for each in styles.iterfind("{*}cellXfs/*")]
    styled = {str(index): code for index, code in enumerate(codes) if code.lower() not in ("", "general", "@")}
    targets = {link.get("Id"): link.get("Target", "") for link in part("xl/_rels/workbook.xml.rels")}
    for sheet in part("xl/workbook.xml").iterfind("{*}sheets/*"):
        target = next(targets[value] for name, value in sheet.items() if name.endswith("}id"))
        xml = archive.read(members[posixpath.normpath(posixpath.join("/xl", target)).lower().lstrip("/")])
        if styled or _FORMULA.search(xml):
            yield sheet.attrib["name"], _xlsx_sheet(xml, styled)


def _xlsx_sheet(xml: bytes, codes: dict[str, str]) -> Appearance:
    found, number = Appearance(), 0
    for _, row in ElementTree.iterparse(io.BytesIO(xml)):
        if row.tag.rpartition("}")[2] != "row":
            continue
        number, column = int(row.get("r", number + 1)), 0
        for cell in row:
            column = column_number(cell.get("r", "").rstrip("0123456789")) or column + 1
            if cell.get("t", "n") in ("n", "d") and len(cell):
                if not cell.findtext("{*}v"):
                    found.uncomputed += cell.find("{*}f") is not None
                elif code := codes.get(cell.get("s", "0")):
                    found.codes[number - 1, column - 1] = code
        row.clear()
    return found


def _ods(archive: zipfile.ZipFile) -> Iterator[tuple[str, Appearance]]:
    for table in ElementTree.fromstring(archive.read("content.xml")).iter(f"{_TABLE}table"):
        found, top = Appearance(), 0
        for row in table.iter(f"{_TABLE}table-row"):
            rows, left = range(top, top := top + int(row.get(f"{_TABLE}number-rows-repeated", 1))), 0
            for cell in row:
                columns = range(left, left := left + int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
                kind, text = cell.get(f"{_OFFICE}value-type"), cell.find(f"{_TEXT}p")
                if kind not in (None, "string") and text is not None:
                    found.texts |= dict.fromkeys(product(rows, columns), "".join(text.itertext()).strip())
                if kind and (height := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                    found.merged += [((r, c), (r + height - 1, c)) for r, c in product(rows, columns)]
        yield table.get(f"{_TABLE}name", ""), found
