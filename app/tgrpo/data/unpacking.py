"""How much a Parquet file or a workbook takes once it is read, found without taking that much.

Both store a repeated value once, so the sizes that they declare can be a tiny part of the true one.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.files import MEGABYTE

_ROW_BYTES, _VALUE_BYTES, _CELL_BYTES = 200, 16, 32  # what each takes in memory, even if it is empty
_BATCH_ROWS = 65_536
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si\b")
_FILLED_CELL = re.compile(rb"<(?:\w+:)?c\s([^<>]*)(?<!/)>\s*(?:<(?:\w+:)?v>(\d+)<)?")
_CELL_PLACE = re.compile(rb"\br=[\"']([A-Z]{1,3})(\d{1,9})")
_IS_SHARED = re.compile(rb"\bt=[\"']s[\"']")
_ODS_REPEATS = re.compile(rb"[^>]*?-repeated=[\"'](\d{1,18})")


def check_unpacked(parts: Iterable[int], path: Path, limit: int) -> None:
    """Raises as soon as the sizes in `parts` add up to more than the limit."""
    if any(total > limit for total in accumulate(parts)):
        raise InputError(f"{path} unpacks to over {limit // MEGABYTE} MB, which is the limit. Use a smaller file.")


def unpacked_size(raw: bytes) -> int:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(raw)) as archive:
        return sum(member.file_size for member in archive.infolist())
    return len(raw)


def declared_parquet_sizes(metadata: Any) -> Iterator[int]:
    """Yields the least that a file's rows and columns take, from its footer alone."""
    yield metadata.num_rows * _ROW_BYTES
    for index, chunk in _chunks(metadata):
        width = max(metadata.schema.column(index).length, _VALUE_BYTES)
        yield max(chunk.total_uncompressed_size, chunk.num_values * width)


def parquet_text_sizes(raw: bytes, metadata: Any, limit: int) -> Iterator[int]:
    """Yields the bytes of text in each batch of rows. A dictionary's texts are counted without being copied."""
    import pyarrow.parquet

    texts = [chunk for _, chunk in _chunks(metadata) if chunk.physical_type == "BYTE_ARRAY"]
    deltas = [chunk for chunk in texts if any(name.startswith("DELTA") for name in chunk.encodings)]
    coded = {chunk.path_in_schema for chunk in texts} - {chunk.path_in_schema for chunk in deltas}
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(raw), read_dictionary=sorted(coded))
    # A text that is stored as its difference from the last one may be as long as its whole column.
    rows = min(_BATCH_ROWS, limit // (1 + sum(chunk.total_uncompressed_size for chunk in deltas)) + 1)
    for group in range(metadata.num_row_groups):
        for batch in file.iter_batches(rows, row_groups=[group]):
            yield sum(map(_text_bytes, batch.columns))


def _chunks(metadata: Any) -> Iterator[tuple[int, Any]]:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        yield from ((index, group.column(index)) for index in range(group.num_columns))


def _text_bytes(array: Any) -> int:
    import pyarrow
    import pyarrow.compute

    if isinstance(array, pyarrow.ExtensionArray):
        return _text_bytes(array.storage)
    if isinstance(array, pyarrow.DictionaryArray):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return int(pyarrow.compute.sum(lengths).as_py() or 0)
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pyarrow.types.is_nested(array.type) else int(array.nbytes)


def workbook_sizes(raw: bytes) -> Iterator[int]:
    """Yields what the cells of an xlsx or ods file take. A sheet is read as a grid up to its furthest filled cell."""
    if not zipfile.is_zipfile(io.BytesIO(raw)):
        return
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        names = archive.namelist()
        tables = (archive.read(name) for name in names if name.lower().endswith("sharedstrings.xml"))
        lengths = [len(text) for table in tables for text in _SHARED_TEXT.split(table)[1:]]
        for name in names:
            if name == "content.xml":
                yield from _ods_sizes(archive.read(name))
            elif "worksheets/" in name.lower() and name.lower().endswith(".xml"):
                yield from _xlsx_sizes(archive.read(name), lengths)


@lru_cache(maxsize=1024)
def column_number(letters: str) -> int:
    """Returns 1 for A, and 27 for AA."""
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _xlsx_sizes(sheet: bytes, lengths: list[int]) -> Iterator[int]:
    rows = columns = 0
    for cell in _FILLED_CELL.finditer(sheet):
        if place := _CELL_PLACE.search(cell[1]):
            rows, columns = max(rows, int(place[2])), max(columns, column_number(place[1].decode()))
        if cell[2] and _IS_SHARED.search(cell[1]) and (number := int(cell[2][:18])) < len(lengths):
            yield lengths[number]
    yield rows * columns * _CELL_BYTES


def _ods_sizes(content: bytes) -> Iterator[int]:
    def repeats(element: bytes) -> int:
        return int(found[1]) if (found := _ODS_REPEATS.match(element)) else 1

    for table in re.split(rb"<table:table\s", content):
        top = rows = columns = 0
        for row in re.split(rb"<table:table-row\b", table)[1:]:
            top, left = top + (height := repeats(row)), 0
            for element in re.split(rb"<table:(?:covered-)?table-cell\b", row)[1:]:
                cell, end, _ = element.partition(b"</table:table-cell>")
                left += repeats(cell)
                if end and b"value-type" in cell:
                    rows, columns = top, max(columns, left)
                    yield height * repeats(cell) * len(cell)
        yield rows * columns * _CELL_BYTES
