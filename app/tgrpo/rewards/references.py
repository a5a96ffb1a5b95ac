"""Exact match and F1 against reference answers, as in SQuAD and Search-R1, for any script."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import regex

from tgrpo.records import Evidence
from tgrpo.rewards.base import Method, Terms, with_format
from tgrpo.settings.config import RewardSettings
from tgrpo.text import NO_SPACES

# SQuAD drops all punctuation. A sign or a decimal point stays here, since -3.5 is not 35.
_PUNCTUATION = regex.compile(r"(?!(?<=\d)[./:]\d|(?<!\w)-\d)[\p{P}$+<=>^`|~]")
_WORD = regex.compile(rf"[{NO_SPACES}]\p{{M}}*|[^\s{NO_SPACES}]+")
_CITE_TAG = regex.compile(r"</?cite\b[^<>]*>")


def answer_words(text: str) -> list[str]:
    """Returns the words that answers are compared by. An article stays if it is the whole answer, as option A is."""
    plain = _PUNCTUATION.sub("", unicodedata.normalize("NFKC", _CITE_TAG.sub("", text)).casefold().replace("−", "-"))
    words = _WORD.findall(plain)
    return [word for word in words if word not in ("a", "an", "the")] or words or text.split()


def matches_exactly(answer: str, references: Sequence[str]) -> float:
    return float(bool(said := answer_words(answer)) and said in map(answer_words, references))


def word_f1(answer: str, references: Sequence[str]) -> float:
    """Returns the best F1 between the answer's words and one reference's."""
    said = Counter(answer_words(answer))
    wanted = (Counter(answer_words(reference)) for reference in references)
    return max((2 * (said & each).total() / (said.total() + each.total()) for each in wanted if said), default=0.0)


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

    return Method(terms)


EXACT_MATCH, F1 = _alone("exact_match"), _alone("f1")
