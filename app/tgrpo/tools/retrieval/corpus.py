"""Search and reading over the user's own documents, with BM25."""

import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy

from tgrpo.core.errors import InputError
from tgrpo.core.files import json_document, json_line
from tgrpo.core.records import Source
from tgrpo.core.settings.config import ToolSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.core.text import digest
from tgrpo.core.threads import in_thread
from tgrpo.runtime.calls import count_call
from tgrpo.tools.base import Unusable
from tgrpo.tools.retrieval.index_folder import DESCRIPTION, FORMAT_VERSION, SKIPPED, index_folder, open_documents
from tgrpo.tools.retrieval.search_terms import search_terms

PASSAGE_CHARS = 600
_BREAKS = (re.compile(r"\n\s*\n"), re.compile(r"[.!?]\s|[。！？\n]|\},"), re.compile(r"\s"), re.compile(","))


def passage_spans(text: str, size: int = PASSAGE_CHARS) -> Iterator[tuple[int, int]]:
    """Yields spans of at most `size` characters, each ending at a paragraph, sentence or word where one is near."""
    start = 0
    while start < len(text):
        end = min(start + size, len(text))
        if end < len(text):
            breaks = (list(pattern.finditer(text, start + size // 2, end)) for pattern in _BREAKS)
            end = next((found[-1].end() for found in breaks if found), end)
        yield start, end
        start = end


def build_index(documents: Sequence[Source], folder: Path, skipped: Sequence[object] = ()) -> int:
    """Writes or replaces an index, and returns its number of passages."""
    import bm25s

    spans = [(number, *span) for number, document in enumerate(documents) for span in passage_spans(document.text)]
    vocabulary: dict[str, int] = {}
    texts = (f"{documents[number].title}\n{documents[number].text[start:end]}" for number, start, end in spans)
    ids = [[vocabulary.setdefault(term, len(vocabulary)) for term in search_terms(text)] for text in texts]
    if not vocabulary:
        raise InputError("The documents hold no words to index.")
    ranker = bm25s.BM25()
    ranker.index((ids, vocabulary), show_progress=False)

    with index_folder(folder).replaced() as fresh:
        ranker.save(fresh, show_progress=False)
        with closing(sqlite3.connect(fresh / "documents.sqlite")) as store, store:
            store.execute("CREATE TABLE documents (number INTEGER PRIMARY KEY, title, url UNIQUE, text, date)")
            rows = ((number, d.title, d.url, d.text, d.date) for number, d in enumerate(documents))
            store.executemany("INSERT INTO documents VALUES (?, ?, ?, ?, ?)", rows)
        numpy.save(fresh / "passages.npy", numpy.array(spans, dtype=numpy.int64))
        content = digest([digest(document.model_dump()) for document in documents])
        (fresh / DESCRIPTION).write_bytes(json_document({"format_version": FORMAT_VERSION, "content": content}))
        (fresh / SKIPPED).write_bytes(b"".join(map(json_line, skipped)))
    return len(spans)


class Corpus:
    """An open index, which serves as both search provider and page reader."""

    def __init__(self, folder: Path) -> None:
        import bm25s

        self._store = open_documents(folder)
        self._ranker = bm25s.BM25.load(folder, mmap=True, show_progress=False)
        self._spans = numpy.load(folder / "passages.npy")
        self._busy = threading.Lock()

    async def search(self, query: str, count: int) -> list[Source]:
        """Returns the best passage of each of the best documents."""
        await count_call("search")
        return await in_thread(lambda: self._search(query, count))

    def _search(self, query: str, count: int) -> list[Source]:
        known = [term for term in search_terms(query, is_query=True) if term in self._ranker.vocab_dict]
        if not known:
            return []
        scores = self._ranker.get_scores(known)
        matching = numpy.flatnonzero(scores > 0)
        hits: dict[int, Source] = {}
        for passage in matching[numpy.argsort(-scores[matching], kind="stable")]:
            number, start, end = map(int, self._spans[passage])
            if number not in hits and (document := self._document("number", number)):
                hits[number] = document.model_copy(update={"text": document.text[start:end].strip()})
            if len(hits) == count:
                break
        return list(hits.values())

    async def read(self, url: str) -> Source:
        await count_call("reader")
        if (document := self._document("url", url)) is None:
            raise Unusable("No document has this URL. Use one from a search result.")
        return document

    def _document(self, column: str, value: int | str) -> Source | None:
        with self._busy:
            query = f"SELECT title, url, text, date FROM documents WHERE {column} = ?"
            return next(self._store.execute(query, (value,)), None)


def build(settings: ToolSettings, environment: Environment) -> Corpus:
    return Corpus(Path(settings.index))
