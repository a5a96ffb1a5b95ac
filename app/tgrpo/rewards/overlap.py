"""How much two texts have in common, in any script."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

from tgrpo.core.text import UNSPACED

_WORD = re.compile(f"[{UNSPACED}]|[^\\W_{UNSPACED}]+")


def words(text: str) -> list[str]:
    """Returns lower-cased words without punctuation. Each Chinese, Japanese or Korean character is a word."""
    return _WORD.findall(text.lower())


def normalised(text: str) -> list[str]:
    return [word for word in words(text) if word not in ("a", "an", "the")]


def exact_match(text: str, references: Sequence[str]) -> bool:
    return normalised(text) in map(normalised, references)


@cache
def _scorer() -> Any:
    """Returns a ROUGE-L scorer for any script.

    rouge-score's own tokenizer drops all that is not ASCII. This one stems as it does, and keeps the rest.
    """
    from nltk.stem.porter import PorterStemmer
    from rouge_score.rouge_scorer import RougeScorer

    stem = lru_cache(maxsize=50_000)(PorterStemmer().stem)
    tokenizer = SimpleNamespace(tokenize=lambda text: [stem(word) if len(word) > 3 else word for word in words(text)])
    return RougeScorer(["rougeL"], tokenizer=tokenizer)


def rouge_l(text: str, references: Sequence[str]) -> float:
    return max((float(_scorer().score(reference, text)["rougeL"].fmeasure) for reference in references), default=0.0)


def bleu(text: str, references: Sequence[str]) -> float:
    """Returns BLEU-4 with (matches + 1) / (total + 1) for every order, so that a right answer of one word scores 1."""
    from nltk.translate.bleu_score import sentence_bleu

    said = normalised(text)

    def add_one(precisions: Sequence[Any], **_: Any) -> list[float]:
        return [(p.numerator + 1) / (max(len(said) - order, 0) + 1) for order, p in enumerate(precisions)]

    return float(sentence_bleu(list(map(normalised, references)), said, smoothing_function=add_one))
