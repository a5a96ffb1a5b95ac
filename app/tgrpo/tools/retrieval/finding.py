"""Whether a search has found what a question is about."""

from collections.abc import Sequence

from tgrpo.data.search.terms import Analyzer
from tgrpo.data.search.words import search_terms
from tgrpo.tools.retrieval.corpus import Hit

DEPTH = 10
"""How far down the hits a question's answer is looked for."""
_SHARE_OF_AN_ANSWER = 0.5


def rank_of_answer(hits: Sequence[Hit], answers: Sequence[str]) -> int | None:
    """Returns the place, from 1, of the first hit that has a reference answer's words in a row."""

    def in_a_row(text: str) -> str:
        return f" {' '.join(search_terms(text))} "

    wanted = [words for answer in answers if (words := in_a_row(answer)).strip()]
    holds = (any(words in in_a_row(hit.shown.text) for words in wanted) for hit in hits)
    return next((rank for rank, is_there in enumerate(holds, 1) if is_there), None)


def rank_of_document(hits: Sequence[Hit], documents: Sequence[str]) -> int | None:
    return next((rank for rank, hit in enumerate(hits, 1) if hit.document in documents), None)


def could_answer(hits: Sequence[Hit], answers: Sequence[str], analyzer: Analyzer) -> bool:
    """Returns whether some hits hold an answer, which may be in other words than theirs: half of its terms will do."""
    present = {term for hit in hits for term in analyzer.terms(f"{hit.shown.title}\n{hit.shown.text}")}
    wanted = (analyzer.query_terms(answer) for answer in answers)
    return any(terms and sum(term in present for term in terms) >= _SHARE_OF_AN_ANSWER * len(terms) for terms in wanted)
