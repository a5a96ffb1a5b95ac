"""ScholarQA-CS2's questions, its two terms for content, and the mean of all four terms."""

import re
import statistics
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from tgrpo.core.concurrency import together
from tgrpo.core.errors import InputError
from tgrpo.core.records import Entry, Question, Rubric
from tgrpo.core.threads import in_thread
from tgrpo.core.values import list_from, scores_from
from tgrpo.data.rows import read_rows
from tgrpo.data.rubric_lists import points_from
from tgrpo.data.values import as_object, as_text
from tgrpo.evaluation.base import Benchmark, Case, ReadQuestions, ScoreRow
from tgrpo.evaluation.benchmarks.scholarqa.citations import CLAIMS, checked_claims, citation_scores
from tgrpo.evaluation.benchmarks.scholarqa.sections import sections_of
from tgrpo.evaluation.prompts import JudgePrompt, numbered_lines
from tgrpo.evaluation.sources import HubFile
from tgrpo.models.replies import JsonObject, read_json
from tgrpo.runtime.jobs import Jobs

TERMS = ("ingredient_recall", "answer_precision", "citation_recall", "citation_precision")
_SAME_PARAGRAPH = 0.85  # the least ratio between a quotation and the paragraph that it means
_USUAL_SECTIONS = 6  # assumed, for the estimate
_DATA = Path("datasets/scholarqa/rubrics_v2_recomputed.json")


def read_ingredients(reply: str, items: int) -> list[float]:
    """Reads a score from 0 to 2 for each criterion, by its number."""

    def scores(found: JsonObject) -> list[float]:
        listed = map(as_object, list_from(found["scores"]))
        return scores_from(((item.get("criteria_idx"), item.get("score")) for item in listed), items, 2, "criteria")

    return read_json(reply, ["scores"], scores)


def read_irrelevant(reply: str, _: int = 0) -> list[str]:
    def quotations(found: JsonObject) -> list[str]:
        listed = list_from(found["irrelevant_paragraphs"])
        texts = [item.get("answer_text") if isinstance(item, dict) else item for item in listed]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("an irrelevant paragraph without its text")
        return [str(text).strip() for text in texts]

    return read_json(reply, ["irrelevant_paragraphs"], quotations)


INGREDIENTS = JudgePrompt(
    "ingredients",
    ("question", "criteria", "response"),
    "Score the response on each numbered criterion: 2 if it meets it in full, 1 if it touches on it without the "
    "detail that is asked for, and 0 if it does not. Examples show the kind of content that counts; others will do.",
    '{"scores": [{"criteria_idx": 1, "reasoning": "one sentence", "score": 2}]}',
    read_ingredients,
)
RELEVANCE = JudgePrompt(
    "irrelevant_paragraphs",
    ("query", "answer"),
    "Go through the answer's paragraphs, and find those that do not belong in an answer to the query. Background that "
    "helps to understand the rest belongs; a neighbouring subject that only sounds alike does not. Quote each such "
    "paragraph whole and exactly. The list may be empty.",
    '{"irrelevant_paragraphs": [{"reason": "one sentence", "answer_text": "..."}]}',
    read_irrelevant,
)


def answer_precision(report: str, quotations: Sequence[str]) -> float:
    paragraphs = re.split(r"\n\s*\n", report)

    def meant_by(quotation: str) -> int | None:
        matchers = enumerate(SequenceMatcher(None, quotation, paragraph) for paragraph in paragraphs)
        close = ((index, matcher) for index, matcher in matchers if matcher.quick_ratio() >= _SAME_PARAGRAPH)
        return next((index for index, matcher in close if matcher.ratio() >= _SAME_PARAGRAPH), None)

    return 1 - len(set(map(meant_by, quotations)) - {None}) / len(paragraphs)


def _question(number: int, where: str, row: Mapping[str, Any]) -> Question:
    rubrics = []
    for item in map(as_object, list_from(row.get("ingredients"))):
        if criterion := as_text(item.get("criterion")):
            examples = "; ".join(map(str, list_from(item.get("examples"))))
            description = f"{criterion} Examples: {examples}" if examples else criterion
            rubrics.append(Rubric(description=description, points=points_from(item.get("weight"), where)))
    weights = [-1 if rubric.points is None else rubric.points for rubric in rubrics]
    if not (query := as_text(row.get("question"))) or sum(weights) <= 0 or min(weights) < 0:
        raise InputError(f'{where}: give a "question", and "ingredients" that each have a "criterion" and a "weight".')
    return Question(id=as_text(row.get("case_id")) or str(number), query=query, rubrics=rubrics)


def _load(path: Path, _: ReadQuestions) -> list[Case[None]]:
    return [Case(_question(number, *row), None) for number, row in enumerate(read_rows(path))]


async def _score(jobs: Jobs, case: Case[None], entry: Entry) -> ScoreRow:
    question, templates = case.question, case.templates
    if not (sections := await in_thread(lambda: sections_of(entry))):
        return dict.fromkeys(("score", *TERMS), 0.0)
    report = "\n\n".join(section.text for section in sections)
    criteria = numbered_lines([rubric.description for rubric in question.rubrics])
    replies: list[Any] = await together(
        [
            INGREDIENTS.ask(jobs, templates, question.query, criteria, report, items=len(question.rubrics)),
            RELEVANCE.ask(jobs, templates, question.query, report),
            *(checked_claims(jobs, templates, section) for section in sections),
        ]
    )
    met, irrelevant, *checked = replies
    terms = {
        "ingredient_recall": statistics.fmean(met, [rubric.weight for rubric in question.rubrics]) / 2,
        "answer_precision": await in_thread(lambda: answer_precision(report, irrelevant)),
        **citation_scores([claim for claims in checked for claim in claims]),
    }
    return {"score": statistics.fmean(terms.values())} | terms


BENCHMARK = Benchmark(
    load=_load,
    score=_score,
    metrics=("score", *TERMS),
    calls=lambda case: 2 + _USUAL_SECTIONS,
    data=_DATA,
    published=(HubFile("allenai/asta-bench", _DATA, f"tasks/sqa/{_DATA.name}"),),
    prompts=(INGREDIENTS, RELEVANCE, CLAIMS),
    request="Write a full report under headings, and cite a source for each claim.",
    needs_citations=True,
    config="dr-tulu",
)
