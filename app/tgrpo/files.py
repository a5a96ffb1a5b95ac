"""The one place that reads users' text files, and atomic writes."""

import json
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import orjson

from tgrpo.errors import InputError

MEGABYTE = 2**20
MAX_DATA_BYTES = 500 * MEGABYTE
_BLANK = re.compile(r"[\s\ufeff\x1a]*")

Row = tuple[str, dict[str, Any]]
"""Where an object stands, for error messages, and the object."""


def read_bytes(path: Path, limit: int = MAX_DATA_BYTES) -> bytes:
    too_large = InputError(f"{path} is over the limit of {limit // MEGABYTE} MB. Use a smaller file.")
    try:
        if path.stat().st_size > limit:
            raise too_large
        with path.open("rb") as file:
            raw = file.read(limit + 1)  # a pipe has no size to check
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if len(raw) > limit:
        raise too_large
    return raw


def decode(raw: bytes, path: Path) -> str:
    """Returns UTF-8, UTF-16 or UTF-32 bytes as text, with every line ending made a newline."""
    try:
        return raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None


def read_text(path: Path, limit: int = MAX_DATA_BYTES) -> str:
    return decode(read_bytes(path, limit), path)


def read_rows(path: Path, limit: int = MAX_DATA_BYTES) -> list[Row]:
    """Returns the objects of a JSONL, JSON or Parquet file, told apart by content. Keys are lower-cased."""
    raw = read_bytes(path, limit)
    rows = []
    for where, value in _parquet(raw, path, limit) if raw.startswith(b"PAR1") else _json(decode(raw, path), path):
        if not isinstance(value, dict):
            raise InputError(f"{where}: expected a JSON object such as {{...}}, found {type(value).__name__}.")
        rows.append((where, lower_keys(value)))
    if not rows:
        raise InputError(f"{path} holds no rows. Write one JSON object a line.")
    return rows


def python_rows(values: Iterable[object], name: str) -> list[Row]:
    """Returns a Python caller's dicts as a file would give them, with tuples and arrays made lists."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name}: give a list of dicts, not a {type(values).__name__}.")

    def plain(value: Any) -> object:
        return value.tolist() if hasattr(value, "tolist") else dict(value) if isinstance(value, Mapping) else str(value)

    rows = []
    for number, value in enumerate(values):
        where = f"{name}[{number}]"
        if not isinstance(value, Mapping):
            raise InputError(f"{where}: expected a dict, found a {type(value).__name__}.")
        try:
            rows.append((where, lower_keys(orjson.loads(orjson.dumps(value, plain, orjson.OPT_NON_STR_KEYS)))))
        except TypeError as error:
            raise InputError(f"{where}: this cannot be sent as JSON ({error}).") from None
    return rows


def lower_keys(value: Mapping[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): item for key, item in value.items()}


def _number(text: str) -> float:
    """Spreadsheets and data frames write the id 12 as 12.0."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _json(text: str, path: Path) -> Iterator[tuple[str, object]]:
    """Yields any sequence of JSON values: one a line, pretty-printed, or inside an array."""
    decoder, position, line = json.JSONDecoder(parse_float=_number), 0, 1
    while (start := _BLANK.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
            orjson.dumps(value)  # refuses half a surrogate pair, which nothing downstream could store
        except json.JSONDecodeError as error:
            # An unclosed object is only noticed on the next line, so name the line on which it began.
            pretty = text[start] == "[" or text[start : start + 2] == "{\n"
            place = f"line {error.lineno if pretty else line}"
            raise InputError(f"{path}, {place}: not valid JSON ({error.msg}). Mend or remove the line.") from None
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
        groups = (file.metadata.row_group(index) for index in range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > (most := max(limit, MAX_DATA_BYTES)):
            raise InputError(f"{path} unpacks to over {most // MEGABYTE} MB. Use a smaller file.")
        rows = file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Download or export it again.") from None
    return ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))


def json_line(value: object) -> bytes:
    """Returns one line of JSONL that stays one line for readers that also split on Unicode's line separators."""
    line = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
    for separator in "\x85\u2028\u2029":
        line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line


def json_document(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file so that readers see the old one or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_lines(path: Path, rows: Iterable[object]) -> None:
    write_atomically(path, b"".join(map(json_line, rows)))


def write_if_changed(path: Path, content: bytes) -> bool:
    changed = not path.is_file() or path.read_bytes() != content
    if changed:
        write_atomically(path, content)
    return changed
