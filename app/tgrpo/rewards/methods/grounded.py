"""GRACE's gated reward: format, then path, then evidence and answer. Each gate opens the next."""

import re
from collections.abc import Sequence

from tgrpo.core.records import Entry, Evidence, Question
from tgrpo.core.settings.config import GroundedSettings, RewardSettings
from tgrpo.core.text import SENTENCE_END
from tgrpo.rewards.base import Method, Terms
from tgrpo.rewards.overlap import exact_match, rouge_l, words

FORMAT, PATH, GUESSED_PATH = 0.5, 1.0, 0.5
_REFUSAL = re.compile(
    r"((sorry )?i (do not|don t|cannot|can t|am unable to) (know|answer|say|tell|determine)( \w+){0,8}"
    r"|(there is |there s )?(not enough|insufficient|no) (information|evidence)( \w+){0,8}"
    r"|(the )?(\w+ )?(evidence|information|passages|references) "
    r"(is|are) (insufficient|not enough|not sufficient)( \w+){0,6}"
    r"|unanswerable|unknown|cannot be (answered|determined)( \w+){0,6})"
)
_CHINESE_REFUSAL = re.compile(
    r"(抱歉)?(我)?(不知道|无法(回答|确定|判断)\w{0,4})|(证据|信息|资料)不足(无法(回答|确定|判断))?"
)
_HEDGE = frozenset(("but", "maybe", "perhaps", "probably", "likely", "though", "guess"))


def is_refusal(answer: str) -> bool:
    """Returns whether the whole answer declines. "I don't know, but perhaps Paris" is a guess."""
    said = words(answer)
    return not _HEDGE & set(said) and bool(
        _REFUSAL.fullmatch(" ".join(said)) or _CHINESE_REFUSAL.fullmatch("".join(said))
    )


def is_quoted(quote: str, passages: Sequence[str]) -> bool:
    """Returns whether each sentence occurs in some passage, apart from case and punctuation.

    An ellipsis may join two parts.
    """
    sources = [f" {' '.join(words(passage))} " for passage in passages]
    sentences = [" ".join(words(part)) for piece in re.split(r"\.{3}|…", quote) for part in SENTENCE_END.split(piece)]
    return any(sentences) and all(
        any(f" {sentence} " in source for source in sources) for sentence in sentences if sentence
    )


def took_right_path(question: Question, entry: Entry) -> bool:
    return entry.format == "ok" and (entry.quote is not None) == bool(question.evidence)


def gated_reward(settings: GroundedSettings, question: Question, entry: Entry) -> dict[str, float]:
    terms = {"format": FORMAT * (entry.format == "ok"), "path": 0.0, "evidence": 0.0, "answer": 0.0}
    if not took_right_path(question, entry):
        return terms
    if entry.quote is None:
        guessed = not is_refusal(entry.answer) and not exact_match(entry.answer, question.answers)
        return terms | {"path": GUESSED_PATH if guessed and settings.penalise_guesses else PATH}
    if settings.check_quotes and not is_quoted(entry.quote, question.passages):
        return terms | {"path": PATH}
    references = [" ".join(question.evidence)] if settings.evidence == "joined" else question.evidence
    return terms | {
        "path": PATH,
        "evidence": settings.evidence_weight * rouge_l(entry.quote, references),
        "answer": settings.answer_weight * rouge_l(entry.answer, question.answers),
    }


def _terms(settings: RewardSettings, evidence: Evidence) -> Terms:
    gated = [gated_reward(settings.grounded, evidence.question, entry) for entry in evidence.entries]
    terms: Terms = {name: [parts[name] for parts in gated] for name in ("path", "evidence", "answer")}
    return terms | {"reward": [sum(parts.values()) for parts in gated]}


GATED = Method(_terms, weights=lambda *_: {"format": FORMAT, "path": 1, "evidence": 1, "answer": 1})
