"""A user's corpus: a folder of documents, or a file with a row for each."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.files import MAX_DATA_BYTES, MEGABYTE, read_bytes, read_text
from tgrpo.core.records import Source
from tgrpo.core.text import excerpt, valid_text
from tgrpo.data.formats import FORMATS, Extracted, Unreadable
from tgrpo.data.rows import read_rows
from tgrpo.data.tables import Layout, column_name

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")
_ROW_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv", ".xlsx", ".xls", ".ods")
_TEXT_FIELDS = ("text", "content", "contents", "article", "body", "page_content", "passage", "document")
_ID_FIELDS = ("id", "_id", "docid", "doc_id")
_TABLE = Layout(lambda name: column_name(name) in (*_TEXT_FIELDS, *_ID_FIELDS, "title", "url", "date"))
_HEADING = re.compile(r"^#+[ \t]+(.+)", re.MULTILINE)
_HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX/)")  # the second is Office's lock on an open file
_LONGEST_TITLE = 300


@dataclass(frozen=True)
class Skipped:
    """A file, or a part of one, that is not in the corpus."""

    file: str
    reason: str


def read_documents(
    path: Path, on_file: Callable[[int, int], None] = lambda done, total: None, without: Path | None = None
) -> tuple[list[Source], list[Skipped]]:
    """Returns the documents, and what was skipped. In a folder, a bad file does not stop the rest."""
    files, documents, skipped = _files_in(path, without), dict[str, Source](), list[Skipped]()
    alone = sum(_is_readable(file) for file in files.values()) <= 1
    size, copies = 0, Counter[str]()
    for done, (name, file) in enumerate(files.items()):
        on_file(done, len(files))
        try:
            found, lost = _documents_in(file, name, alone=alone, is_named=file == path)
        except Exception as error:  # the libraries raise all kinds for a damaged file
            if file == path and isinstance(error, InputError):
                raise
            skipped.append(Skipped(name, _reason(error, file)))
            continue
        skipped += [Skipped(name, lost)] if lost else []
        for document in found:
            url = document.url
            while url in documents:  # rows cut from one page may share its address
                copies[document.url] += 1
                url = f"{document.url}#{copies[document.url] + 1}"
            documents[url], size = document.model_copy(update={"url": url}), size + len(document.text)
        _check_size(size, path)
    if not documents:
        causes = "".join(f" {each.file}: {each.reason}." for each in skipped[:3])
        raise InputError(f"{path} holds no text.{causes or ' Give a folder of documents, or a file of rows.'}")
    return list(documents.values()), skipped


def _files_in(path: Path, without: Path | None) -> dict[str, Path]:
    """Returns the files by name, but for hidden ones and those in the folder `without`, where the index goes."""
    if not path.is_dir():
        return {_tidy(path.name): path}
    found = {file.relative_to(path).as_posix(): file for file in sorted(path.rglob("*")) if not file.is_dir()}
    inside = f"{os.path.relpath(without, path)}/" if without else "/"
    files = {name: file for name, file in found.items() if not _HIDDEN.search(name) and not name.startswith(inside)}
    plain = (file for file in files.values() if file.suffix.lower() in _TEXT_SUFFIXES + _ROW_SUFFIXES)
    _check_size(sum(file.stat().st_size for file in plain if file.is_file()), path)
    return {name.encode(errors="backslashreplace").decode(): file for name, file in files.items()}


def _check_size(size: int, path: Path) -> None:
    if size > MAX_DATA_BYTES:
        raise InputError(f"{path} holds over {MAX_DATA_BYTES // MEGABYTE} MB of text. Index a part of it.")


def _is_readable(file: Path) -> bool:
    return file.suffix.lower() in (*_TEXT_SUFFIXES, *_ROW_SUFFIXES, *FORMATS)


def _reason(error: Exception, file: Path) -> str:
    if isinstance(error, InputError | Unreadable):
        return str(error).removeprefix(f"{file}, ").replace(str(file), "it").removesuffix(".")
    return f"it is damaged ({excerpt(str(error), 100) or type(error).__name__})"


def _documents_in(file: Path, name: str, *, alone: bool, is_named: bool) -> tuple[list[Source], str]:
    """Returns a file's documents, and what part of it was lost, if any."""
    suffix = file.suffix.lower()
    if not is_named and not (_is_readable(file) and file.is_file()):
        raise Unreadable(f"{suffix or 'such'} files are not read. Save it as text, PDF, HTML or docx")
    if suffix in FORMATS:
        registry.require_extra("documents", f"a {suffix} file")
        found = FORMATS[suffix](read_bytes(file))
    elif suffix in _TEXT_SUFFIXES:
        text = read_text(file).strip()
        found = Extracted(_heading(text), text)
    else:
        rows = enumerate(read_rows(file, table=_TABLE), 1)
        documents = [_from_row(*row, "doc" if alone else _tidy(name), number) for number, row in rows]
        empty = sum(not document.text for document in documents)
        return [d for d in documents if d.text], f"{empty:,} of its rows have no text" if empty else ""
    if not found.text:
        raise Unreadable("it has no text")
    return [Source(title=_tidy(found.title or file.stem), url=_tidy(name), text=valid_text(found.text))], found.lost


def _from_row(where: str, given: Mapping[str, Any], folder: str, number: int) -> Source:
    row = {column_name(name): value for name, value in given.items()}
    fields = [name for name in _TEXT_FIELDS if name in row and isinstance(row[name], str | None)]
    if not fields:
        raise InputError(
            f'{where}: "text" must hold the document. The row has: {excerpt(", ".join(given)) or "nothing"}.'
        )
    field = next((name for name in fields if row[name] is not None), fields[0])
    text, title = (row[field] or "").strip(), _tidy(row.get("title"))
    first, _, rest = text.partition("\n")
    if field == "contents" and rest.strip() and len(first) <= _LONGEST_TITLE:  # FlashRAG's first line is the title
        own = _tidy(first[1:-1] if first[0] == first[-1] == '"' else first).lstrip("# ")
        title, text = (own, rest.strip()) if title in ("", own) else (title, text)
    identity = next(filter(None, (_tidy(row.get(name)) for name in _ID_FIELDS)), number)
    return Source(
        title=title or _heading(text) or excerpt(text, 60),
        url=_tidy(row.get("url")) or f"{folder}/{identity}",
        text=text or (title if "_id" in row else ""),  # in BEIR's sets, a title may be all there is
        date=_tidy(row.get("date")),
    )


def _tidy(value: Any) -> str:
    """Returns a value as one line of text, as a search result will show it."""
    return "" if value is None else " ".join(valid_text(str(value)).split())


def _heading(text: str) -> str:
    found = _HEADING.search(text, 0, 500)
    return found[1].strip() if found else ""
