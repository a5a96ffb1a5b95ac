"""A user's corpus: a folder of text or Markdown files, or one file of rows."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tgrpo.errors import InputError
from tgrpo.files import MAX_DATA_BYTES, MEGABYTE, read_rows, read_text
from tgrpo.tasks.observations import Source
from tgrpo.text import excerpt

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown")
_ROW_SUFFIXES = (".jsonl", ".json", ".parquet")
_TEXT_FIELDS = ("text", "content", "contents", "article", "body")
_HEADING = re.compile(r"^#+[ \t]+(.+)", re.MULTILINE)


def read_documents(path: Path) -> tuple[list[Source], list[Path]]:
    """Returns the documents, and the files in a folder that were passed over."""
    root = path if path.is_dir() else path.parent
    found = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    visible = [file for file in found if file == path or not re.search(r"(^|/)\.", file.relative_to(root).as_posix())]
    files = [file for file in visible if file == path or file.suffix.lower() in _TEXT_SUFFIXES + _ROW_SUFFIXES]
    if path.is_dir() and sum(file.stat().st_size for file in files) > MAX_DATA_BYTES:
        raise InputError(f"{path} holds over {MAX_DATA_BYTES // MEGABYTE} MB of text. Index a part of it.")

    documents: dict[str, Source] = {}
    for file in files:
        for document in _documents_in(file, file.relative_to(root).as_posix(), alone=len(files) == 1):
            url, copy = document.url, 1
            while url in documents:  # rows cut from one page may share its address
                copy += 1
                url = f"{document.url}#{copy}"
            if document.text:
                documents[url] = document.model_copy(update={"url": url})
    if not documents:
        raise InputError(f"{path} holds no text. Give a folder of .txt or .md files, or a JSONL file.")
    return list(documents.values()), sorted(set(visible) - set(files))


def _documents_in(file: Path, name: str, *, alone: bool) -> Iterator[Source]:
    if file.suffix.lower() in _TEXT_SUFFIXES:
        text = read_text(file).strip()
        yield Source(title=_heading(text) or file.stem, url=_tidy(name), text=text)
        return
    for number, (where, row) in enumerate(read_rows(file), 1):
        field = next((field for field in _TEXT_FIELDS if isinstance(row.get(field), str)), None)
        if field is None:
            raise InputError(f'{where}: "text" must hold the document. The row has: {", ".join(row) or "nothing"}.')
        text = row[field].strip()
        yield Source(
            title=_tidy(row.get("title")) or _heading(text) or excerpt(text, 60),
            url=_tidy(row.get("url")) or f"{'doc' if alone else _tidy(name)}/{_tidy(row.get('id')) or number}",
            text=text,
            date=_tidy(row.get("date")),
        )


def _tidy(value: Any) -> str:
    """Returns a value as one line of text, as a search result will show it."""
    return "" if value is None else " ".join(str(value).encode(errors="replace").decode().split())


def _heading(text: str) -> str:
    found = _HEADING.search(text, 0, 500)
    return found[1].strip() if found else ""
