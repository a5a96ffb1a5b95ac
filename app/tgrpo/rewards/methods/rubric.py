"""DR Tulu's reward: rubrics, with terms for citations, format and searching."""

import statistics
from collections.abc import Sequence

from tgrpo.core.records import CitationCheck, Entry, Evidence, Grade, Rubric
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.base import Method, Terms

_WEIGHTS = {  # with citations, and without
    True: {"rubric": 0.5, "citation": 0.2, "search": 0.1, "form": 0.2},
    False: {"rubric": 0.6, "search": 0.2, "form": 0.2},
}


def rubric_reward(rubrics: Sequence[Rubric], grade: Grade) -> float:
    """Returns the share of positive points earned. It is not clipped, so faults can take it below 0."""
    earned = sum(rubric.weight * score for rubric, score in zip(rubrics, grade.scores, strict=True))
    return earned / max(sum(rubric.weight for rubric in rubrics if rubric.weight > 0), 1)


def citation_reward(entry: Entry, check: CitationCheck) -> float:
    if not entry.sources or not check.claims:
        return 0.0
    real = sum(name in entry.sources for name in check.cited) / max(len(check.cited), 1)
    return 0.6 * statistics.fmean(check.claims) + 0.4 * real


def dr_tulu_terms(
    rubrics: Sequence[Rubric], entry: Entry, grade: Grade | None, check: CitationCheck, *, citations: bool
) -> dict[str, float]:
    form = 0.5 * bool(entry.answer) + 0.3 * bool(check.cited) + 0.2 * bool(entry.calls)
    if grade is None:
        return {"reward": 0.2 * form, "rubric": 0.0, "citation": 0.0, "form": form, "search": 0.0}
    rubric, search = rubric_reward(rubrics, grade), min(entry.calls / 3, 1)
    citation = citation_reward(entry, check) if citations else 0.0
    terms = {"rubric": rubric, "citation": citation, "form": form, "search": search}
    return {"reward": sum(weight * terms[name] for name, weight in _WEIGHTS[citations].items())} | terms


def _terms(settings: RewardSettings, evidence: Evidence) -> Terms:
    each = zip(evidence.entries, evidence.grades, evidence.citations, strict=True)
    rows = [dr_tulu_terms(evidence.question.rubrics, *known, citations=settings.citations) for known in each]
    return {name: [row[name] for row in rows] for name in rows[0]}


RUBRIC = Method(
    _terms, grades_answers=True, checks_citations=True, weights=lambda settings, _: _WEIGHTS[settings.citations]
)
