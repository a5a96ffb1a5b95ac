"""An index on disk: its files, and what its index.json says."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import StrictInt

from tgrpo.core.errors import InputError
from tgrpo.core.output_folders import OutputFolder
from tgrpo.core.records import Source
from tgrpo.core.schema import Record
from tgrpo.core.text import digest, excerpt

FORMAT_VERSION = 3
DESCRIPTION, SKIPPED, STORE, VECTORS = "index.json", "skipped.jsonl", "documents.sqlite", "embeddings.npy"
_FILES = (
    *(DESCRIPTION, STORE, VECTORS, "passages.npy"),
    *("data.csc.index.npy", "indices.csc.index.npy", "indptr.csc.index.npy", "params.index.json", "vocab.index.json"),
)


class Description(Record):
    """What index.json holds."""

    format_version: StrictInt
    content: str  # a digest of the documents
    language: str = "en"
    passage_chars: int = 600
    embeddings: str = ""  # the model, by its name or its folder
    model_content: str = ""  # a digest of that folder

    @property
    def ranking(self) -> str:
        """A digest of all besides the documents that decides what a search finds."""
        model = self.model_content or self.embeddings
        return digest(self.format_version, self.language, self.passage_chars, model)


def index_folder(folder: Path) -> OutputFolder:
    return OutputFolder(folder, "an index", _earlier_index)


def _earlier_index(folder: Path) -> list[Path]:
    """Returns the files of an index that has no manifest."""
    try:
        describe_index(folder)
    except InputError:
        return []
    return [folder / name for name in (*_FILES, SKIPPED) if (folder / name).exists()]


def describe_index(folder: Path) -> Description:
    advice = "Point --set tools.index at one, or build one with `tgrpo data index`."
    not_an_index = InputError(f"tools.index: {folder.absolute()} is not an index. {advice}")
    try:
        description = Description.model_validate_json((folder / DESCRIPTION).read_bytes())
    except (OSError, ValueError):
        raise not_an_index from None
    if not (folder / STORE).is_file():
        raise not_an_index
    if description.format_version > FORMAT_VERSION:
        raise InputError(f"tools.index: {folder} was written by a newer tgrpo. Upgrade, or index the documents again.")
    return description


def needs_rebuilding(folder: Path) -> InputError:
    advice = "Copy it to a folder that can be written and has room, run `tgrpo search` on the copy, and use that."
    return InputError(f"{folder} is from an earlier release, and has not been rebuilt where it is. {advice}")


def describe_current_index(folder: Path) -> Description:
    """Refuses an index of an earlier format, which is left only where it could not be rebuilt."""
    if (description := describe_index(folder)).format_version < FORMAT_VERSION:
        raise needs_rebuilding(folder)
    return description


def open_store(folder: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{(folder / STORE).resolve().as_uri()}?mode=ro", uri=True, check_same_thread=False)


@contextmanager
def reading_index(folder: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, LookupError, OSError, ValueError, sqlite3.DatabaseError) as error:
        raise InputError(
            f"The index {folder} is damaged ({excerpt(str(error), 80)}). Index the documents again."
        ) from None


def documents_in(folder: Path) -> list[Source]:
    describe_index(folder)
    with reading_index(folder), closing(open_store(folder)) as store:
        rows = store.execute("SELECT title, url, text, date FROM documents ORDER BY number")
        return [Source(title=title, url=url, text=text, date=date) for title, url, text, date in rows]


def copy_index(source: Path, target: Path) -> None:
    """Copies what a search needs, and nothing else that lies in the folder."""
    describe_current_index(source)
    target.mkdir()
    for name in _FILES:
        if (source / name).exists():
            shutil.copyfile(source / name, target / name)
