"""Searching and reading the user's own documents."""

import threading
from dataclasses import dataclass
from pathlib import Path

import numpy

from tgrpo.core.errors import InputError
from tgrpo.core.records import Source
from tgrpo.core.settings.config import ToolSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.core.threads import in_thread
from tgrpo.data.search.retrievers import Bm25, Scores, best_first, embedder_named, fused
from tgrpo.data.search.terms import Analyzer
from tgrpo.models.folders import content_of_model
from tgrpo.runtime.calls import count_call
from tgrpo.tools.base import Unusable
from tgrpo.tools.paging import address_of_hit
from tgrpo.tools.retrieval.index_folder import VECTORS, describe_current_index, open_store, reading_index

_NEIGHBOURS_SHARE = 0.15
_HIT = """
SELECT title || place, url, passages.text, date, start, end, digest
FROM passages JOIN documents ON documents.number = document WHERE passages.number = ?
"""


@dataclass(frozen=True)
class Hit:
    """A passage as the agent is shown it, and where it lies."""

    shown: Source
    document: str  # its address
    start: int
    end: int


class Corpus:
    """An open index, which serves as both search provider and page reader."""

    def __init__(self, folder: Path, page_chars: int = ToolSettings().max_result_chars) -> None:
        """`page_chars` is how much of a document the agent is shown at a time."""
        self.description, self._folder, self._page_chars = describe_current_index(folder), folder, page_chars
        self.analyzer, self._busy = Analyzer(self.description.language), threading.Lock()
        with reading_index(folder):
            self._store, self._words = open_store(folder), Bm25.load(folder, self.analyzer)
            spans = numpy.array(self._store.execute("SELECT document, start, end FROM passages").fetchall())
            self._vectors = numpy.load(folder / VECTORS, mmap_mode="r") if self.description.embeddings else None
        self._continues = (spans[1:, 0] == spans[:-1, 0]) & (spans[1:, 1] == spans[:-1, 2])
        if model := self.description.embeddings:
            if self.description.model_content not in ("", Path(model).is_dir() and content_of_model(Path(model))):
                raise InputError(
                    f"{model}, which embedded {folder}, is gone or has changed. Index the documents again."
                )
            self._embedder = embedder_named(model)

    async def search(self, query: str, count: int) -> list[Source]:
        await count_call("search")
        return [hit.shown for hit in await in_thread(lambda: self.find(query, count))]

    def find(self, query: str, count: int) -> list[Hit]:
        """Returns the best passages. Of those that are the same under the same title, it returns only the first."""
        scores, hits = self._scores(query), dict[str, Hit]()
        for number in best_first(scores, 8 * count):
            if len(hits) == count or scores[number] <= 0:
                break
            with self._busy, reading_index(self._folder):
                title, url, text, date, start, end, name = self._store.execute(_HIT, (number,)).fetchone()
            shown = Source(
                title=title, url=address_of_hit(url, title, start, end, self._page_chars), text=text, date=date
            )
            hits.setdefault(name, Hit(shown, url, start, end))
        return list(hits.values())

    def _scores(self, query: str) -> Scores:
        """A passage that matches gains from its neighbours, since a question often draws on the sentences around it."""
        own = self._words.scores(query)
        around = numpy.maximum(numpy.append(own[1:] * self._continues, 0), numpy.append(0, own[:-1] * self._continues))
        by_words: Scores = own + _NEIGHBOURS_SHARE * around * (own > 0)
        if self._vectors is None or not query.strip():
            return by_words
        return fused(by_words, self._embedder.scores(query, self._vectors))

    def titles(self) -> dict[str, str]:
        """Returns each document's title by its address."""
        with self._busy, reading_index(self._folder):
            return dict(self._store.execute("SELECT url, title FROM documents"))

    async def read(self, url: str) -> Source:
        await count_call("reader")
        return await in_thread(lambda: self._document(url))

    def _document(self, url: str) -> Source:
        with self._busy, reading_index(self._folder):
            found = self._store.execute("SELECT title, text, date FROM documents WHERE url = ?", (url,)).fetchone()
        if found is None:
            raise Unusable("No document has this URL. Use one from a search result.")
        return Source(title=found[0], url=url, text=found[1], date=found[2])


def build(settings: ToolSettings, environment: Environment) -> Corpus:
    return Corpus(Path(settings.index), settings.max_result_chars)
