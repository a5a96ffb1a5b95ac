"""Scoring passages for a query: by BM25, by embeddings, or both. Embeddings and reranking need the `local` extra."""

import re
import threading
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import bm25s
import numpy
from numpy.typing import NDArray

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.text import excerpt
from tgrpo.data.search.terms import Analyzer

DEFAULT_EMBEDDINGS = "intfloat/e5-small-v2"
MULTILINGUAL_EMBEDDINGS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
Scores = NDArray[numpy.float32]
Retriever = Callable[[str, tuple[str, ...]], list[int]]
"""From a query and chunks to the chunks' indices, best first."""
_E5 = re.compile(r"(?<![a-z])e5-(small|base|large)(?!.*instruct)")  # they need prefixes that their files do not name


def best_first(scores: Any, count: int | None = None) -> list[int]:
    """Returns the indices of the highest scores. Of equal ones, the earlier comes first."""
    scores = numpy.asarray(scores)
    least = numpy.partition(scores, -count)[-count] if count and count < len(scores) else -numpy.inf
    candidates = numpy.flatnonzero(scores >= least)
    return [int(index) for index in candidates[numpy.argsort(-scores[candidates], kind="stable")[:count]]]


class Bm25:
    """Scores passages by the words that they share with a query."""

    def __init__(self, ranker: Any, analyzer: Analyzer) -> None:
        self._ranker, self._analyzer = ranker, analyzer

    @classmethod
    def of(cls, texts: Iterable[str], analyzer: Analyzer) -> Self:
        vocabulary = {"": 0}  # for a text without words
        terms = (analyzer.terms(text) or [""] for text in texts)
        ids = [array("i", [vocabulary.setdefault(term, len(vocabulary)) for term in each]) for each in terms]
        ranker = bm25s.BM25(k1=1.2, b=0.75, csc_backend="scipy")
        ranker.index((ids, vocabulary), show_progress=False)
        return cls(ranker, analyzer)

    @classmethod
    def load(cls, folder: Path, analyzer: Analyzer) -> Self:
        return cls(bm25s.BM25.load(folder, mmap=True, show_progress=False), analyzer)

    def save(self, folder: Path) -> None:
        self._ranker.save(folder, show_progress=False)

    @property
    def has_words(self) -> bool:
        return len(self._ranker.vocab_dict) > 1

    def scores(self, query: str) -> Scores:
        known = [term for term in self._analyzer.query_terms(query) if term in self._ranker.vocab_dict]
        return self._ranker.get_scores(known) if known else numpy.zeros(self._ranker.scores["num_docs"], numpy.float32)


def _load(kind: str, name: str) -> Any:
    try:
        import sentence_transformers

        return getattr(sentence_transformers, kind)(name)
    except ImportError:
        raise InputError(f"{name} needs the local extra: {registry.how_to_install('local')}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name} cannot be loaded: {excerpt(str(error))}") from None


class Embedder:
    """Gives vectors of length 1, so that a product is a cosine. It uses an accelerator if there is one."""

    def __init__(self, name: str) -> None:
        self._model, self._busy = _load("SentenceTransformer", name), threading.Lock()
        if _E5.search(name.lower()) and not any(self._model.prompts.values()):
            self._model.prompts = {"query": "query: ", "document": "passage: "}

    def _vectors(self, encode: Any, texts: Sequence[str]) -> Scores:
        with self._busy:
            return numpy.asarray(encode(list(texts), normalize_embeddings=True, show_progress_bar=False), numpy.float32)

    def passages(self, texts: Sequence[str]) -> Scores:
        return self._vectors(self._model.encode_document, texts)

    def scores(self, query: str, passages: Scores) -> Scores:
        return numpy.asarray(passages @ self._vectors(self._model.encode_query, [query])[0])


embedder_named = lru_cache(maxsize=1)(Embedder)


def fused(by_words: Scores, by_meaning: Scores) -> Scores:
    """Adds the two, each on a scale from a typical passage's score to the best one's. All results are above 0."""
    typical = by_meaning.mean()
    meaning = (by_meaning - typical) / max(by_meaning.max() - typical, 1e-6)
    total: Scores = by_words / max(by_words.max(), 1e-6) + meaning
    return numpy.asarray(total - total.min() + 1)


def bm25(query: str, chunks: Sequence[str]) -> list[int]:
    return best_first(Bm25.of(chunks, _english()).scores(query))


_english = lru_cache(Analyzer)


def dense(name: str) -> Retriever:
    embedder = Embedder(name)
    embedded = lru_cache(maxsize=64)(embedder.passages)  # a paper has several questions
    return lambda query, chunks: best_first(embedder.scores(query, embedded(chunks)))


def reranking(name: str, depth: int) -> Callable[[Retriever], Retriever]:
    """Wraps a retriever, so that a cross-encoder reorders its first `depth` chunks."""
    model = _load("CrossEncoder", name)

    def wrap(retriever: Retriever) -> Retriever:
        def rank(query: str, chunks: tuple[str, ...]) -> list[int]:
            order = retriever(query, chunks)
            scores = model.predict([(query, chunks[index]) for index in order[:depth]], show_progress_bar=False)
            return [order[place] for place in best_first(scores)] + order[depth:]

        return rank

    return wrap
