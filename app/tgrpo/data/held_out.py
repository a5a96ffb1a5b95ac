"""Telling whether a question was trained on. Copies that differ in case, spaces or punctuation count as the same."""

import unicodedata
from collections.abc import Collection, Iterable

from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.records import Question
from tgrpo.core.text import digest


def fingerprint(question: Question) -> str:
    folded = unicodedata.normalize("NFKC", question.query).casefold()
    return digest("".join(each for each in folded if unicodedata.category(each)[0] not in "PZC") or folded)


def fingerprints(questions: Iterable[Question]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(fingerprint, questions)))


def held_out(questions: Iterable[Question], trained_on: Collection[str], source: object) -> list[Question]:
    """Returns the questions that were not trained on, and logs how many were."""
    questions, known = list(questions), set(trained_on)
    kept = [question for question in questions if fingerprint(question) not in known]
    if questions and not kept:
        raise InputError(
            f"All {len(questions):,} questions of {source} are trained on, so none is held out. "
            f"Give other questions, or to use these all the same, add --set validation.include_trained=true"
        )
    if left_out := len(questions) - len(kept):
        log.warning(f"{left_out:,} of the {len(questions):,} questions of {source} are trained on, and are left out.")
    return kept
