"""Finding the passages of tool results that bear on an answer's claims."""

from collections.abc import Sequence
from functools import lru_cache

import numpy
from numpy.typing import NDArray

from tgrpo.data.search.passages import passage_spans
from tgrpo.data.search.words import search_terms

LEFT_OUT = "[... left out ...]"
_PASSAGE_CHARS = 400


def relevance(texts: Sequence[str], queries: Sequence[str]) -> NDArray[numpy.float32]:
    """Returns each text's BM25 score, in a row for each query."""
    import bm25s

    scores, vocabulary = numpy.zeros((len(queries), len(texts)), numpy.float32), dict[str, int]()
    ids = [[vocabulary.setdefault(term, len(vocabulary)) for term in search_terms(text)] for text in texts]
    if vocabulary:
        ranker = bm25s.BM25()
        ranker.index((ids, dict(vocabulary)), show_progress=False)
        for row, query in enumerate(queries):
            if known := [term for term in dict.fromkeys(search_terms(query, is_query=True)) if term in vocabulary]:
                scores[row] = ranker.get_scores(known)
    return scores


Span = tuple[int, int, int]
"""A passage: the number of its result, and where it starts and ends there."""


@lru_cache(maxsize=64)  # an answer plays many matches
def _by_bearing(results: tuple[str, ...], claims: tuple[str, ...]) -> list[Span]:
    """Returns all passages: the best one for each claim, then the second best for each, and so on."""
    spans = [(number, *span) for number, text in enumerate(results) for span in passage_spans(text, _PASSAGE_CHARS)]
    if not (spans and claims):
        return spans
    scores = relevance([results[number][start:end] for number, start, end in spans], claims)
    ranks = numpy.argsort(numpy.argsort(-scores, axis=1, kind="stable"), axis=1)
    best_ranks = numpy.where(scores > 0, ranks, len(spans)).min(axis=0)
    return [spans[index] for index in numpy.lexsort((-scores.max(axis=0), best_ranks))]


def passages_within(results: Sequence[str], claims: Sequence[str], room: int) -> list[tuple[str, int, int]]:
    """Returns the passages that bear most on the claims and fit in `room` bytes, each as a result and a span of it."""
    kept = []
    for number, start, end in _by_bearing(tuple(results), tuple(claims)):
        room -= len(results[number][start:end].encode()) + len(LEFT_OUT)
        if room < 0:
            break
        kept.append((results[number], start, end))
    return kept


def shortened(result: str, kept: Sequence[tuple[str, int, int]]) -> str:
    """Returns those of the passages that are from this result, in their order, with a mark at each gap."""
    parts, position = [], 0
    for start, end in sorted({(start, end) for text, start, end in kept if text == result}):
        parts += [f"\n{LEFT_OUT}\n" * (start > position), result[start:end]]
        position = end
    return "".join([*parts, f"\n{LEFT_OUT}" * (position < len(result))]).strip()
