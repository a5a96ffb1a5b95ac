"""Ranking one question's own chunks. Dense retrieval and reranking need the `local` extra."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import bm25s
import numpy

from tgrpo.core.errors import InputError
from tgrpo.core.text import excerpt, terms

Retriever = Callable[[str, tuple[str, ...]], list[int]]
"""From a query and chunks to the chunks' indices, best first."""


def _best_first(scores: Any) -> list[int]:
    return [int(index) for index in numpy.argsort(-numpy.asarray(scores), kind="stable")]


def bm25(query: str, chunks: Sequence[str]) -> list[int]:
    retriever = bm25s.BM25(k1=1.5, b=0.75)
    retriever.index([terms(chunk) or ["-"] for chunk in chunks], show_progress=False)
    known = [term for term in terms(query) if term in retriever.vocab_dict]
    return _best_first(retriever.get_scores(known)) if known else list(range(len(chunks)))


def _load(kind: str, name: str) -> Any:
    try:
        import sentence_transformers

        return getattr(sentence_transformers, kind)(name)
    except ImportError:
        raise InputError(f"{name} needs the local extra: run `make setup`, or use BM25 alone.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name} cannot be loaded: {excerpt(str(error))}") from None


def dense(name: str) -> Retriever:
    model = _load("SentenceTransformer", name)

    @lru_cache(maxsize=64)  # a paper has several questions
    def embedded(chunks: tuple[str, ...]) -> Any:
        return model.encode_document(list(chunks), show_progress_bar=False)

    return lambda query, chunks: _best_first(
        model.similarity(model.encode_query([query], show_progress_bar=False), embedded(chunks))[0].cpu()
    )


def reranking(name: str, depth: int) -> Callable[[Retriever], Retriever]:
    """Wraps a retriever, so that a cross-encoder reorders its first `depth` chunks."""
    model = _load("CrossEncoder", name)

    def wrap(retriever: Retriever) -> Retriever:
        def rank(query: str, chunks: tuple[str, ...]) -> list[int]:
            order = retriever(query, chunks)
            scores = model.predict([(query, chunks[index]) for index in order[:depth]], show_progress_bar=False)
            return [order[place] for place in _best_first(scores)] + order[depth:]

        return rank

    return wrap
