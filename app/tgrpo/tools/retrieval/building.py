"""Building an index from documents."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy

from tgrpo.core.errors import InputError
from tgrpo.core.files import json_document, json_line
from tgrpo.core.records import Source
from tgrpo.core.text import digest
from tgrpo.data.search.passages import PASSAGE_CHARS, passages_of
from tgrpo.data.search.retrievers import Bm25, embedder_named
from tgrpo.data.search.terms import Analyzer
from tgrpo.models.folders import content_of_model
from tgrpo.tools.retrieval.index_folder import (
    DESCRIPTION,
    FORMAT_VERSION,
    SKIPPED,
    STORE,
    VECTORS,
    Description,
    describe_index,
    index_folder,
    open_store,
    reading_index,
)

_SCHEMA = """
CREATE TABLE documents (number INTEGER PRIMARY KEY, title, url UNIQUE, date, text);
CREATE TABLE passages (number INTEGER PRIMARY KEY, document, start, end, digest, place, text);
"""
_EMBEDDED_AT_ONCE = 256
OnProgress = Callable[[str, int, int], None]
"""Is told the phase, and how many passages of how many are done."""


@dataclass(frozen=True)
class Built:
    """How many passages an index has, and how many of them were embedded anew."""

    passages: int
    embedded: int


def build_index(
    documents: Sequence[Source],
    folder: Path,
    skipped: Sequence[object] = (),
    *,
    language: str = "en",
    embeddings: str = "",
    passage_chars: int = PASSAGE_CHARS,
    on_progress: OnProgress = lambda phase, done, total: None,
) -> Built:
    """Writes or replaces an index. `embeddings` names a model."""
    is_a_folder = bool(embeddings) and Path(embeddings).is_dir()
    description = Description(
        format_version=FORMAT_VERSION,
        content=digest([digest(document.model_dump()) for document in documents]),
        language=language,
        passage_chars=passage_chars,
        embeddings=str(Path(embeddings).resolve()) if is_a_folder else embeddings,
        model_content=content_of_model(Path(embeddings)) if is_a_folder else "",
    )
    with index_folder(folder).replaced() as fresh, closing(sqlite3.connect(fresh / STORE)) as store:
        with store:
            store.executescript(_SCHEMA)
            rows = ((number, d.title, d.url, d.date, d.text) for number, d in enumerate(documents))
            store.executemany("INSERT INTO documents VALUES (?, ?, ?, ?, ?)", rows)
            store.executemany("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?)", _rows(documents, passage_chars))
        (count,) = store.execute("SELECT COUNT(*) FROM passages").fetchone()

        def texts() -> Iterator[str]:
            for number, document, place, text in store.execute("SELECT number, document, place, text FROM passages"):
                if not number % 1000:
                    on_progress("indexing", number, count)
                yield _searched_text(documents[document].title, place, text)

        if not count or not (words := Bm25.of(texts(), Analyzer(language))).has_words:
            raise InputError("The documents hold no words to index.")
        words.save(fresh)
        del words
        embedded = _embed(store, documents, description, folder, fresh, on_progress) if embeddings else 0
        (fresh / DESCRIPTION).write_bytes(json_document(description.model_dump()))
        (fresh / SKIPPED).write_bytes(b"".join(map(json_line, skipped)))
    return Built(count, embedded)


def _searched_text(title: str, place: str, text: str) -> str:
    return f"{title}{place.partition(', page ')[0]}\n{text}"


def _rows(documents: Sequence[Source], size: int) -> Iterator[tuple[object, ...]]:
    """A passage's place follows its document's title, as in " > Setup > Valves" or ", page 3"."""
    passages = ((index, each) for index, document in enumerate(documents) for each in passages_of(document.text, size))
    for number, (index, passage) in enumerate(passages):
        title = documents[index].title
        heading = f" > {passage.heading} > ".replace(f" > {title} > ", " > ", 1).removesuffix(" > ")
        place = heading * bool(passage.heading) + f", page {passage.page}" * bool(passage.page)
        name = digest(_searched_text(title, place, passage.text))
        yield number, index, passage.start, passage.end, name, place, passage.text


def _earlier_vectors(folder: Path, description: Description) -> dict[str, numpy.ndarray]:
    """Returns what the same model made of each passage in the index that is being replaced, by the text's digest."""
    with suppress(InputError), reading_index(folder):
        before = describe_index(folder)
        if (before.model_content or before.embeddings) == (description.model_content or description.embeddings):
            with closing(open_store(folder)) as store:
                names = [name for (name,) in store.execute("SELECT digest FROM passages")]
            return dict(zip(names, numpy.asarray(numpy.load(folder / VECTORS, mmap_mode="r")), strict=True))
    return {}


def _embed(
    store: sqlite3.Connection,
    documents: Sequence[Source],
    description: Description,
    folder: Path,
    fresh: Path,
    on_progress: OnProgress,
) -> int:
    """Writes a vector for each passage, and returns how many were not known."""
    vectors, names = (
        _earlier_vectors(folder, description),
        [name for (name,) in store.execute("SELECT digest FROM passages")],
    )
    rows = store.execute("SELECT digest, document, place, text FROM passages")
    new = {
        name: _searched_text(documents[n].title, place, text) for name, n, place, text in rows if name not in vectors
    }
    waiting = sorted(new, key=lambda name: len(new[name]))  # texts of one length need no padding
    for start in range(0, len(waiting), _EMBEDDED_AT_ONCE):
        on_progress("embedding", start, len(waiting))
        batch = waiting[start : start + _EMBEDDED_AT_ONCE]
        vectors |= zip(
            batch, embedder_named(description.embeddings).passages([new.pop(name) for name in batch]), strict=True
        )
    numpy.save(fresh / VECTORS, numpy.stack([vectors[name] for name in names]))
    return len(waiting)
