"""Exact match and F1 against reference answers, as in SQuAD and Search-R1, for any script."""

from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from tgrpo.core.records import Evidence
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.base import Method, Terms, and_format, with_format
from tgrpo.rewards.normal_form import UNIT, normal_words

_CITE_TAG = regex.compile(r"</?cite\b[^<>]*>")
_ARTICLES = ("a", "an", "the")


def answer_words(text: str) -> list[str]:
    """Returns the words that answers are compared by. An article stays if it is the whole answer, as option A is."""
    words = normal_words(_CITE_TAG.sub("", text))
    return [word for word in words if word not in _ARTICLES] or words or text.split()


def _pairs(answer: str, references: Sequence[str]) -> Iterator[list[list[str]]]:
    """Yields the answer's words with each reference's. A sign such as $ or % counts only if both have one."""
    said = answer_words(answer)
    for wanted in map(answer_words, references) if said else ():
        both = all(any(map(UNIT.fullmatch, words)) for words in (said, wanted))
        yield [[word for word in words if both or not UNIT.fullmatch(word)] or words for words in (said, wanted)]


def matches_exactly(answer: str, references: Sequence[str]) -> float:
    return float(any(said == wanted for said, wanted in _pairs(answer, references)))


def word_f1(answer: str, references: Sequence[str]) -> float:
    """Returns the best F1 between the answer's words and one reference's. A sign such as $ earns nothing alone."""

    def f1(said: list[str], wanted: list[str]) -> float:
        shared = Counter(said) & Counter(wanted)
        counts = said == wanted or not all(map(UNIT.fullmatch, shared))
        return counts * 2 * shared.total() / (len(said) + len(wanted))

    return max((f1(*pair) for pair in _pairs(answer, references)), default=0.0)


def reference_terms(evidence: Evidence) -> Terms:
    answers, references = [entry.answer for entry in evidence.entries], evidence.question.answers
    return {
        "exact_match": [matches_exactly(answer, references) for answer in answers],
        "f1": [word_f1(answer, references) for answer in answers],
    }


def _alone(name: str) -> Method:
    def terms(settings: RewardSettings, evidence: Evidence) -> Terms:
        found = reference_terms(evidence)
        return found | with_format(settings, evidence, found[name])

    return Method(terms, weights=and_format(name))


EXACT_MATCH, F1 = _alone("exact_match"), _alone("f1")
