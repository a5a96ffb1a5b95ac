"""A keyless judge: the answer that covers more of the rubrics wins.

A rubric is covered when a cross-encoder finds some passage of the answer relevant to it. That measures coverage,
not truth or quality, and it can be gamed: an answer that pastes the rubrics covers them all.
"""

import re
from functools import lru_cache

import orjson
import torch
import transformers

from app.errors import Fault, ServiceError
from app.records import Question, Usage, Verdict
from app.services.calls import record
from app.services.models import on_model_thread
from app.text import excerpt

_IMPORTANCE = {"critical": 3, "important": 2, "nice_to_have": 1}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
_MAX_PASSAGES = 64


class CoverageJudge:
    def __init__(self, model: str, threshold: float) -> None:
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(model)
            self._model = transformers.AutoModelForSequenceClassification.from_pretrained(model).eval()
        except (OSError, ValueError) as error:
            raise ServiceError(Fault.FATAL, f"judge.model {model} cannot be loaded: {excerpt(str(error))}") from error
        self._threshold = threshold
        self._relevance = lru_cache(maxsize=4096)(self._best_relevance)  # an answer plays many matches

    async def compare(self, question: Question, first: str, second: str) -> Verdict:
        covered = await on_model_thread(lambda: [self._coverage(question, answer) for answer in (first, second)])
        record("judge", Usage(calls=1))
        winner = None if covered[0] == covered[1] else int(covered[1] > covered[0])
        return Verdict(winner=winner, output=orjson.dumps({"coverage": covered}).decode(), usage=Usage(calls=1))

    def _coverage(self, question: Question, answer: str) -> float:
        """The weighted share of rubrics covered. With no rubrics, the question itself is the one rubric."""
        rubrics = [(r.description, _IMPORTANCE.get(r.importance, 2)) for r in question.rubrics] or [(question.query, 1)]
        met = sum(weight for text, weight in rubrics if self._relevance(text, answer) > self._threshold)
        return met / sum(weight for _, weight in rubrics)

    def _best_relevance(self, rubric: str, answer: str) -> float:
        parts = passages(answer)
        pairs = self._tokenizer(
            [rubric] * len(parts), parts, padding=True, truncation=True, max_length=512, return_tensors="pt"
        )
        with torch.inference_mode():
            return float(self._model(**pairs).logits[:, -1].max())


def passages(answer: str) -> list[str]:
    """Its sentences; in a long answer, runs of sentences."""
    sentences = [part.strip() for part in _SENTENCE_END.split(answer) if part.strip()] or [answer]
    size = -(-len(sentences) // _MAX_PASSAGES)
    return [" ".join(sentences[start : start + size]) for start in range(0, len(sentences), size)]
