"""Checking claims without a key: a small entailment model reads each claim beside the sentences that are about it.

Such a model is at its best with one or two sentences, and often calls a plain rewording of a record neutral.
So the sentences are chosen by their words first, and a claim made of their words gets some of the neutral chance.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bm25s.stopwords import STOPWORDS_EN_PLUS

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.data.search.words import search_terms
from tgrpo.models.local.classifier import Classifier
from tgrpo.rewards.claims import sentences_in
from tgrpo.rewards.passages import relevance
from tgrpo.rewards.support import plain_words
from tgrpo.tools.observations import titled_texts

_SURE, _SHORT_ANSWER_WORDS, _MOST_SENTENCES = 0.8, 4, 3
_NEUTRAL_SHARE = 0.8  # of the neutral chance, that goes to a claim whose words are all in one sentence
_EMPTY_WORDS = {*STOPWORDS_EN_PLUS, "answer", "result", "results", "according", "search", "tool", "found", "currently"}
_FULL_STOP, _RECORD_CHARS = re.compile(r"[.!?。！？]\W?\Z"), 300
_NAME_OR_NUMBER = re.compile(r"(?<=\s)[A-Z]\w*|\d+")


@dataclass(frozen=True)
class _Sentence:
    title: str  # of its hit or page, if it has one
    text: str
    source: int


class EntailmentModel:
    """Gives each claim the chance that some sources support it."""

    def __init__(self, model: str, device: str = "auto") -> None:
        self._model = Classifier(model, "support.model", device)
        self._labels = self._model.labels
        if "entailment" not in self._labels:
            raise ServiceError(Fault.FATAL, f"support.model {model} has no label 'entailment'. Choose an NLI model.")

    def scores(self, question: str, claims: Sequence[str], sources: Sequence[str]) -> list[float]:
        texts = [part for source in sources for part in titled_texts(source)]
        sentences = [_Sentence(title, each, n) for n, (title, text) in enumerate(texts) for each in _statements(text)]
        words_in = [set(search_terms(text)) for _, text in texts]
        as_written = {plain_words(sentence.text) for sentence in sentences}
        everything = "|".join(map(plain_words, sources))
        scores = [float(_is_quoted(claim, as_written, everything, is_alone=not claims[1:])) for claim in claims]
        if not claims[1:] and claims and _only_names_the_subject(claims[0], question):
            return [0.0]
        claims = [f"{question} {claim}" if plain_words(claim) in (" yes ", " no ") else claim for claim in claims]
        rows = relevance([f"{sentence.title} {sentence.text}" for sentence in sentences], list(map(_content, claims)))
        readings = [_premises(claim, sentences, row.tolist()) for claim, row in zip(claims, rows, strict=True)]
        while trials := [
            (n, found) for n, each in enumerate(readings) if scores[n] < _SURE and (found := next(each, None))
        ]:
            chances = self._chances([(premise, claims[number]) for number, (premise, _) in trials])
            for (number, (_, alone)), (entailed, neutral) in zip(trials, chances, strict=True):
                shared = _share_of_words(claims[number], alone, question, words_in[alone.source]) if alone else 0
                scores[number] = max(scores[number], entailed + _NEUTRAL_SHARE * shared * neutral)
        return scores

    def _chances(self, pairs: Sequence[tuple[str, str]]) -> Iterator[tuple[float, float]]:
        """Yields for each premise and claim the chance that it follows, and that the premise leaves it open."""
        encoded = self._model.tokenizer(*map(list, zip(*pairs, strict=True)), truncation=True, max_length=512)
        neutral = self._labels.get("neutral")
        for row in self._model.logits(encoded).softmax(-1).tolist():
            yield row[self._labels["entailment"]], 0 if neutral is None else row[neutral]


def _statements(text: str) -> list[str]:
    """Returns a text's sentences. The lines of a record, such as "status: shipped", count as one."""
    found: list[str] = []
    for sentence in sentences_in(text):
        is_field = found and not _FULL_STOP.search(found[-1]) and len(found[-1] + sentence) < _RECORD_CHARS
        found.append(f"{found.pop()} {sentence}" if is_field and not _FULL_STOP.search(sentence) else sentence)
    return found


def _content(text: str) -> str:
    return " ".join(term for term in search_terms(text) if term not in _EMPTY_WORDS)


def _only_names_the_subject(answer: str, question: str) -> bool:
    """A few of the question's own words are in any result about it. They answer only one that offers a choice."""
    words, asked = search_terms(answer), set(search_terms(question))
    return len(words) <= _SHORT_ANSWER_WORDS and set(words) <= asked - {"yes", "no"} and "or" not in asked


def _is_quoted(claim: str, sentences: set[str], everything: str, *, is_alone: bool) -> bool:
    """Returns whether a claim is a whole sentence of the sources, or a short answer such as a name that is in them."""
    words = plain_words(claim)
    is_short_answer = is_alone and len(words.split()) <= _SHORT_ANSWER_WORDS and words in everything
    return bool(_content(claim)) and (words in sentences or is_short_answer)


def _premises(
    claim: str, sentences: Sequence[_Sentence], scores: Sequence[float]
) -> Iterator[tuple[str, _Sentence | None]]:
    """Yields what to read a claim against, the likeliest first, each with its sentence if it is only one."""
    ranked = sorted((n for n, score in enumerate(scores) if score > 0), key=lambda number: -scores[number])[:20]
    wanted = set(_content(claim).split())

    def written(numbers: Sequence[int]) -> str:
        text, title = " ".join(sentences[number].text for number in numbers), sentences[numbers[0]].title
        return f"{title}: {text}" if wanted & set(search_terms(title)) - set(search_terms(text)) else text

    for number in ranked[:2]:
        yield written([number]), sentences[number]
    covering: list[int] = []  # sentences that each bring more of the claim's words
    for number in ranked:
        if wanted & set(search_terms(sentences[number].text)) - set(
            search_terms(written(covering) if covering else "")
        ):
            covering.append(number)
    if covering[1:]:
        yield written(sorted(covering[:_MOST_SENTENCES])), None
    if ranked and ranked[0] and sentences[ranked[0] - 1].source == sentences[ranked[0]].source:
        yield written([ranked[0] - 1, ranked[0]]), None  # the one before may say who "he" or "it" is


def _share_of_words(claim: str, sentence: _Sentence, question: str, in_source: set[str]) -> float:
    """Returns the share of a claim's own words that a sentence has, or 0 if it lacks one of the names or numbers.

    It is 0 too if another sentence of the source has one of the missing words, as when two facts are mixed up.
    A record without a title need not repeat the names in the question, since it was looked up by them.
    """
    present, asked = set(search_terms(f"{sentence.title} {sentence.text}")), set(search_terms(question))
    specifics = set(_content(" ".join(_NAME_OR_NUMBER.findall(claim))).split())
    words = set(_content(claim).split())
    if (
        not (own := words - asked)
        or (words - present) & in_source
        or specifics - present - (set() if sentence.title else asked)
    ):
        return 0.0
    return len(own & present) / len(own)
