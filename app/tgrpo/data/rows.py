"""The one reader of files of rows: JSONL, JSON, Parquet, CSV, TSV and workbooks."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from tgrpo.core.errors import InputError
from tgrpo.core.files import MAX_DATA_BYTES, MEGABYTE, decode, read_bytes, read_rest, reading
from tgrpo.data.tables import Layout, text_rows, workbook_rows
from tgrpo.data.unpacking import check_unpacked, declared_parquet_sizes, parquet_text_sizes
from tgrpo.data.workbooks.sheets import WORKBOOK_MARKS

_JSON_LINES_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{(?!\0)")
_ARRAY_START = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*(\{|\Z)")
_BAD_LINES_FIRST = 50
_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_JSON_START = re.compile(r"[\s\ufeff]*(\{|\[\s*[{\[\]\"]|\Z)")

Row = tuple[str, dict[str, Any]]
"""Where an object stands, for error messages, and the object."""


def read_rows(path: Path, limit: int = MAX_DATA_BYTES, *, table: Layout | None = None) -> list[Row]:
    """Returns a file's rows, with keys in lower case. It takes tables too if it is told how to find their header."""
    return list(_rows(_values(read_bytes(path, limit), path, limit, table), path, table))


def stream_rows(path: Path, table: Layout) -> Iterator[Row]:
    """Yields the same rows. JSONL in UTF-8 is read a row at a time, so it may be of any size."""
    with reading(path) as file:
        if _JSON_LINES_START.match(start := _next_filled_line(file)):
            yield from _rows(_json_lines(_lines(start, file), path), path, table)
        else:
            yield from _whole(start, file, path, table)


def piped_rows(pipe: Path, table: Layout) -> Iterator[Row | InputError]:
    """Yields a pipe's rows as they come, and an error in the place of each line of JSONL that cannot be read."""
    with reading(pipe) as file:
        start = line = _next_filled_line(file)
        for _ in range(0 if _JSON_LINES_START.match(start) or _ARRAY_START.match(start) else _BAD_LINES_FIRST):
            start += (line := _next_filled_line(file))  # a table has a title and a header where JSONL has bad lines
            if not line or line.lstrip().startswith(b'{"'):
                break
        if _JSON_LINES_START.match(line) and (line == start or line.lstrip().startswith(b'{"')):
            yield from _line_by_line(enumerate(_lines(start, file), 1), pipe, table)
        else:
            yield from _whole(start, file, pipe, table)


def _line_by_line(lines: Iterator[tuple[int, bytes]], pipe: Path, table: Layout) -> Iterator[Row | InputError]:
    ahead: list[tuple[int, bytes]] = []
    while numbered := ahead.pop() if ahead else next(lines, None):
        number, line = numbered
        try:
            if line.strip() == b"{":  # an object over several lines, unless the next begins with a brace too
                ahead += islice(((at, later) for at, later in lines if later.strip()), 1)
                if ahead and not ahead[0][1].lstrip().startswith(b"{"):
                    rest = chain([line, ahead.pop()[1]], (later for _, later in lines))
                    yield from _rows([next(_json_lines(rest, pipe, number))], pipe, table)
                    continue
            if (text := decode(line, pipe, number)).strip():
                where = f"{pipe}, line {number}"
                for value in [value for _, value in _json(text, pipe, number)] or [[]]:
                    yield (where, lower_keys(value)) if isinstance(value, dict) else _no_object(where, value)
        except InputError as error:
            yield error


def _no_object(where: str, value: object) -> InputError:
    return InputError(f"{where}: expected a JSON object such as {{...}}, found {type(value).__name__}.")


def _next_filled_line(file: BinaryIO) -> bytes:
    """Returns it with the blank lines before it."""
    start = b""
    while not start.strip() and len(start) < MEGABYTE and (line := file.readline(MAX_DATA_BYTES + 1)):
        start += line
    return start


def _lines(start: bytes, file: BinaryIO) -> Iterator[bytes]:
    return chain(io.BytesIO(start), iter(lambda: file.readline(MAX_DATA_BYTES + 1), b""))


def _whole(start: bytes, file: BinaryIO, path: Path, table: Layout) -> Iterator[Row]:
    return _rows(_values(read_rest(file, path, MAX_DATA_BYTES, start), path, MAX_DATA_BYTES, table), path, table)


def _rows(values: Iterable[tuple[str, object]], path: Path, table: Layout | None) -> Iterator[Row]:
    where = ""
    for where, value in values:
        if not isinstance(value, dict):
            raise _no_object(where, value)
        yield where, lower_keys(value)
    if not where:
        advice = "Write one JSON object a line" + (", or rows under a header." if table else ".")
        raise InputError(f"{path} holds no rows. {advice}")


def _values(raw: bytes, path: Path, limit: int, table: Layout | None) -> Iterable[tuple[str, object]]:
    if raw.startswith(b"PAR1"):
        return _parquet(raw, path, limit)
    if table and raw.startswith(WORKBOOK_MARKS):
        return workbook_rows(raw, path, table)
    if raw.startswith(b"%PDF"):
        raise InputError(f"{path} is a PDF. Give a file of rows; `tgrpo data index` reads documents.")
    if raw.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed. Unpack it first.")
    text = decode(raw, path)
    if table is None or _JSON_START.match(text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _json(text, path)
    return text_rows(text, path, table)


def python_rows(values: Iterable[object], name: str) -> list[Row]:
    """Returns a Python caller's dicts as a file would give them, with tuples and arrays made lists."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name}: give a list of dicts, not a {type(values).__name__}.")

    rows = []
    for number, value in enumerate(values):
        where = f"{name}[{number}]"
        if not isinstance(value, Mapping):
            raise InputError(f"{where}: expected a dict, found a {type(value).__name__}.")
        try:
            rows.append((where, lower_keys(as_json(value))))
        except TypeError as error:
            raise InputError(f"{where}: this cannot be sent as JSON ({error}).") from None
    return rows


def as_json(value: object) -> Any:
    """Returns a value as JSON would give it back. What JSON has no type for becomes text, and NaN becomes None."""

    def plain(other: Any) -> object:
        return other.tolist() if hasattr(other, "tolist") else dict(other) if isinstance(other, Mapping) else str(other)

    return orjson.loads(orjson.dumps(value, plain, orjson.OPT_NON_STR_KEYS))


def lower_keys(value: Mapping[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): item for key, item in value.items()}


def _number(text: str) -> float:
    """Spreadsheets and data frames write the id 12 as 12.0."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


class _Unfinished(InputError):
    """The text ends inside a JSON value."""


def _json_lines(lines: Iterable[bytes], path: Path, first: int = 1) -> Iterator[tuple[str, object]]:
    """Yields each JSON value as soon as the line that ends it has come."""
    held = bytearray()
    for number, line in enumerate(lines, first):
        held += line
        if len(held) > MAX_DATA_BYTES:
            advice = "Write one JSON object a line."
            raise InputError(f"{path}, line {first}: a row may have up to {MAX_DATA_BYTES // MEGABYTE} MB. {advice}")
        if number == first or line.rstrip().endswith((b"}", b"]")):
            with suppress(_Unfinished):
                yield from list(_json(decode(bytes(held), path, first), path, first))
                held, first = bytearray(), number + 1
    yield from _json(decode(bytes(held), path, first), path, first)


def _json(text: str, path: Path, line: int = 1) -> Iterator[tuple[str, object]]:
    """Yields any sequence of JSON values: one a line, pretty-printed, or inside an array."""
    decoder, position, lines_before = json.JSONDecoder(parse_float=_number), 0, line - 1
    while (start := _BLANK.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
            orjson.dumps(value)  # refuses half a surrogate pair, which nothing downstream could store
        except json.JSONDecodeError as error:
            # An unclosed object is only noticed on the next line, so name the line on which it began.
            pretty = text[start] == "[" or text[start : start + 2] == "{\n"
            place = f"line {lines_before + error.lineno if pretty else line}"
            problem = _Unfinished if error.pos == len(text) else InputError
            raise problem(f"{path}, {place}: not valid JSON ({error.msg}). Mend or remove the line.") from None
        except (RecursionError, TypeError, ValueError) as error:
            raise InputError(f"{path}, line {line}: unusable JSON ({error}). Mend or remove the line.") from None
        if isinstance(value, list):
            yield from ((f"{path}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{path}, line {line}", value
        line += text.count("\n", start, position)


def _parquet(raw: bytes, path: Path, limit: int) -> Iterator[tuple[str, object]]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(raw))
        most = max(limit, MAX_DATA_BYTES)
        check_unpacked(declared_parquet_sizes(file.metadata), path, most)
        check_unpacked(parquet_text_sizes(raw, file.metadata, most), path, most)
        rows = file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Download or export it again.") from None
    return ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
