"""An index on disk: its files, and what its index.json says."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import orjson

from tgrpo.core.errors import InputError
from tgrpo.core.output_folders import OutputFolder
from tgrpo.core.records import Source

FORMAT_VERSION = 2
DESCRIPTION, SKIPPED = "index.json", "skipped.jsonl"
_FILES = (
    *(DESCRIPTION, "documents.sqlite", "passages.npy"),
    *("data.csc.index.npy", "indices.csc.index.npy", "indptr.csc.index.npy", "params.index.json", "vocab.index.json"),
)


def index_folder(folder: Path) -> OutputFolder:
    return OutputFolder(folder, "an index", _earlier_index)


def _earlier_index(folder: Path) -> list[Path]:
    """Returns the files of an index that has no manifest."""
    try:
        describe_index(folder)
    except InputError:
        return []
    return [folder / name for name in (*_FILES, SKIPPED) if (folder / name).exists()]


def describe_index(folder: Path) -> tuple[int, str]:
    """Returns an index's format, and a digest of its documents."""
    advice = "Point --set tools.index at one, or build one with `tgrpo data index`."
    not_an_index = InputError(f"tools.index: {folder.absolute()} is not an index. {advice}")
    try:
        description = orjson.loads((folder / DESCRIPTION).read_bytes())
        version, content = description["format_version"], str(description["content"])
    except (OSError, KeyError, TypeError, ValueError):
        raise not_an_index from None
    if not isinstance(version, int) or not (folder / "documents.sqlite").is_file():
        raise not_an_index
    if version > FORMAT_VERSION:
        raise InputError(f"tools.index: {folder} was written by a newer tgrpo. Upgrade, or index the documents again.")
    return version, content


def index_content(folder: Path) -> str:
    """Returns a digest of the indexed documents."""
    return describe_index(folder)[1]


def open_documents(folder: Path) -> sqlite3.Connection:
    """Checks an index, and opens its documents. A query of their title, url, text and date gives a `Source` a row."""
    describe_index(folder)
    address = f"{(folder / 'documents.sqlite').resolve().as_uri()}?mode=ro"
    store = sqlite3.connect(address, uri=True, check_same_thread=False)
    store.row_factory = lambda _, row: Source(title=row[0], url=row[1], text=row[2], date=row[3])
    return store


def documents_in(folder: Path) -> list[Source]:
    with closing(open_documents(folder)) as store:
        return list(store.execute("SELECT title, url, text, date FROM documents ORDER BY number"))


def copy_index(source: Path, target: Path) -> None:
    """Copies what a search needs, and nothing else that lies in the folder."""
    describe_index(source)
    target.mkdir()
    for name in _FILES:
        shutil.copyfile(source / name, target / name)
