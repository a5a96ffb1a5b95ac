"""The one place that reads users' text files, and atomic writes."""

import hashlib
import json
import os
import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import orjson

from tgrpo.core.errors import InputError, Stopped, Unwritable
from tgrpo.core.open_files import TOO_MANY_FILES, has_too_many_files

MEGABYTE = 2**20
MAX_DATA_BYTES = 500 * MEGABYTE
# C1 controls, line ends and overrides
_UNSAFE = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb", buffering=MEGABYTE) as file:
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_rest(file: BinaryIO, path: Path, limit: int, start: bytes = b"") -> bytes:
    """Returns all of an open file, of which `start` has been read."""
    # A pipe has no size to check beforehand.
    if os.fstat(file.fileno()).st_size > limit or len(raw := start + file.read(limit + 1)) > limit:
        raise InputError(f"{path} is over the limit of {limit // MEGABYTE} MB. Use a smaller file.")
    return raw


def read_bytes(path: Path, limit: int = MAX_DATA_BYTES) -> bytes:
    with reading(path) as file:
        return read_rest(file, path, limit)


def decode(raw: bytes, path: Path, first_line: int = 1) -> str:
    """Returns UTF-8, UTF-16 or UTF-32 bytes as text, with every line ending made a newline."""
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + first_line
        raise InputError(f"{path}, line {line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: Path, limit: int = MAX_DATA_BYTES) -> str:
    return decode(read_bytes(path, limit), path)


def json_line(value: object) -> bytes:
    """Returns one line of JSONL, with what could end a line or steer a terminal written as escapes."""
    line = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
    return _UNSAFE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), line)


def json_document(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unwritable(path: Path | str, cause: object) -> Unwritable:
    return Unwritable(f"{path} cannot be written ({cause}). Free some disk space, and check permissions.")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns a failure to write at or under `path` into a short message."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if has_too_many_files(error):
            raise Stopped(TOO_MANY_FILES) from None
        raise unwritable(path, getattr(error, "strerror", None) or error) from None


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file that holds nothing of the user's, so that readers see the old one or the new one, never a part.

    A command's outputs go through `ownership.write_output`.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
