"""A document from each row of a table or a JSON file, whatever its columns are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from tgrpo.core.errors import InputError
from tgrpo.core.records import Source
from tgrpo.core.text import excerpt, valid_text
from tgrpo.data.rows import Row, as_json, read_rows
from tgrpo.data.tables import Layout, column_name, under_the_header
from tgrpo.data.values import is_empty
from tgrpo.data.workbooks.sheets import Sheet

_TEXT_FIELDS = ("text", "content", "contents", "article", "body", "page_content", "passage", "document")
_ID_FIELDS = ("id", "_id", "docid", "doc_id")
_OWN_FIELDS = (*_ID_FIELDS, "title", "url", "date")
_NAMING_FIELDS = ("question", "query", "name", "subject")
_HEADING = re.compile(r"^#+[ \t]+(.+)", re.MULTILINE)
_LONGEST_TITLE = 300
_SHORTEST_VECTOR = 32


def one_line(value: Any) -> str:
    """Returns a value as one line of text, as a search result will show it."""
    return "" if value is None else " ".join(valid_text(str(value)).split())


def early_heading(text: str) -> str:
    found = _HEADING.search(text, 0, 500)
    return found[1].strip() if found else ""


def _is_known(name: str) -> bool:
    return column_name(name) in (*_TEXT_FIELDS, "question", "answer")


@dataclass
class RowDocuments:
    """Collects one file's documents, and what is left out of them."""

    file: Path
    prefix: str  # of the address of a row that has none
    is_strict: bool = False  # whether a row that lacks the others' text column is an error
    documents: list[Source] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)

    def read_file(self) -> None:
        self._add(read_rows(self.file, table=Layout(_is_known, on_title_rows=self._note_title_rows)), self.prefix)

    def read_sheets(self, sheets: Sequence[Sheet]) -> None:
        """The rows of further sheets have the sheet's name in their addresses."""
        filled = [sheet for sheet in sheets if sheet.lines]
        with_text = [s for s in filled if any(_is_known(cell) for _, cells in s.lines[:50] for cell in cells)]
        for sheet in sheets:
            known = len(self.losses)
            self.losses += ["it is hidden, so it is not read"] if sheet.is_hidden else sheet.warnings
            prefix = self.prefix if [sheet] == (with_text or filled)[:1] else f"{self.prefix}/{one_line(sheet.name)}"
            lines = [list(filter(None, cells)) for _, cells in sheet.lines]
            if len(lines) > 1 and (sheet in with_text or max(map(len, lines)) > 1):
                layout = Layout(_is_known, on_title_rows=self._note_title_rows)
                self._add(list(under_the_header(sheet.lines, f"{self.file}, sheet {sheet.name}, row", layout)), prefix)
            elif lines:  # notes, and no table
                text = "\n".join(map(" | ".join, lines))
                self.documents.append(Source(title=one_line(sheet.name), url=f"{prefix}/1", text=text))
            self.losses[known:] = [f"sheet {sheet.name}: {loss}" for loss in self.losses[known:]]

    def _note_title_rows(self, text: str) -> None:
        self.losses.append(f"what stands above its header is left out: {excerpt(text)}")

    def _add(self, rows: Sequence[Row], prefix: str) -> None:
        empty, not_text, has_text_column = 0, dict[str, None](), False
        for number, (where, given) in enumerate(rows, 1):
            row = {column_name(name): value for name, value in given.items()}
            fields = [name for name in _TEXT_FIELDS if name in row and isinstance(row[name], str | None)]
            if self.is_strict and has_text_column and not fields:
                has = excerpt(", ".join(given)) or "nothing"
                raise InputError(f'{where}: "text" must hold the document. The row has: {has}.')
            has_text_column |= bool(fields) and number == 1
            main = next((name for name in fields if row[name] is not None), fields[0] if fields else "")
            taken = (main, *_OWN_FIELDS) if main else ("url",)
            others = {k: v for k, v in given.items() if column_name(k) not in taken and not is_empty(v) and v != {}}
            not_text |= dict.fromkeys(name for name, value in others.items() if not _is_text(value))
            lines = [f"{name}: {_written(value)}" for name, value in others.items() if _is_text(value)]
            document = _document(row, main, lines, prefix, number)
            self.documents += [document] if document.text else []
            empty += not document.text
        self.losses += [f"{empty:,} of its rows have no text"] if empty else []
        self.losses += [f"its column {name} holds bytes or vectors, and is left out" for name in not_text]


def _is_text(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_text, value.values()))
    if isinstance(value, list):
        is_a_vector = len(value) >= _SHORTEST_VECTOR and all(isinstance(item, int | float) for item in value)
        return not is_a_vector and all(map(_is_text, value))
    return not isinstance(value, bytes)


def _written(value: object) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "; ".join(value)
    return orjson.dumps(as_json(value)).decode() if isinstance(value, list | dict) else str(value).strip()


def _document(row: Mapping[str, Any], main: str, lines: Sequence[str], prefix: str, number: int) -> Source:
    """`main` is the text column, if there is one, and `lines` spell out the other columns."""
    text, title = (row[main] or "").strip() if main else "", one_line(row.get("title"))
    first, _, rest = text.partition("\n")
    if main == "contents" and rest.strip() and len(first) <= _LONGEST_TITLE:  # FlashRAG's first line is the title
        own = one_line(first[1:-1] if first[0] == first[-1] == '"' else first).lstrip("# ")
        title, text = (own, rest.strip()) if title in ("", own) else (title, text)
    if not text and not title:
        title = excerpt(next(filter(None, (one_line(row.get(name)) for name in _NAMING_FIELDS)), ""), _LONGEST_TITLE)
    identity = next(filter(None, (one_line(row.get(name)) for name in _ID_FIELDS)), number)
    whole = "\n\n".join(filter(None, [text, "\n".join(lines)])).replace("\f", "\n")
    return Source(
        title=title or early_heading(text) or excerpt(text or whole, 60),
        url=one_line(row.get("url")) or f"{prefix}/{identity}",
        text=whole or (title if "_id" in row else ""),  # in BEIR's sets, a title may be all there is
        date=one_line(row.get("date")),
    )
