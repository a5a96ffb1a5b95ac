"""ResearchQA: how fully an answer covers each rubric item, on five levels."""

import math
import statistics
from pathlib import Path

import orjson

from tgrpo.core.concurrency import together
from tgrpo.core.errors import InputError
from tgrpo.core.files import read_text
from tgrpo.core.log import log
from tgrpo.core.records import Entry
from tgrpo.core.values import list_from, words_from
from tgrpo.data.questions import require_rubrics
from tgrpo.evaluation.base import Benchmark, Case, ReadQuestions, ScoreRow
from tgrpo.evaluation.prompts import JudgePrompt, numbered_lines
from tgrpo.evaluation.sources import HubFile
from tgrpo.models.replies import Forms, read_reply
from tgrpo.runtime.jobs import Jobs

LEVELS = ("not at all", "barely", "moderately", "mostly", "completely")
_ITEMS_A_CALL = 10
_DATA, _SUBSET = Path("datasets/researchqa/test.json"), "researchqa_official_subset_ids.json"


def read_levels(reply: str, items: int) -> list[float]:
    """Reads our JSON, or the official prompt's label on each line, as values from 0 to 1."""

    def levels(written: list[object]) -> list[float]:
        labels = [words_from(label) for label in written]
        if len(labels) != items or not set(labels) <= set(LEVELS):
            raise ValueError(f"no rating on the five levels for each of {items} questions")
        return [LEVELS.index(label) / (len(LEVELS) - 1) for label in labels]

    def on_lines(said: str) -> list[float]:
        return levels([line for line in said.splitlines() if line.strip()])

    return read_reply(reply, Forms(["ratings"], lambda found: levels(list_from(found["ratings"])), plain=on_lines))[0]


COVERAGE = JudgePrompt(
    "researchqa",
    ("response", "questions"),
    'Rate how far the response deals with each numbered question: "Not at all" if nothing in it bears on the point, '
    '"Barely" if the point is only implied, "Moderately" if it is stated without its main details, "Mostly" if few '
    'details are lacking, and "Completely" if none are. Give one rating for each question, in order.',
    '{"ratings": ["Mostly", "Not at all"]}',
    read_levels,
)


def _load(path: Path, read: ReadQuestions) -> list[Case[None]]:
    """Keeps only DR Tulu's subset, if its list of ids lies beside the file."""
    questions = require_rubrics(read(path), path)
    if (subset := path.with_name(_SUBSET)).is_file():
        try:
            ids = set(map(str, orjson.loads(read_text(subset))))
        except (TypeError, ValueError):
            raise InputError(f"{subset} must hold a JSON list of ids. Mend or delete it.") from None
        if not (questions := [question for question in questions if question.id in ids]):
            raise InputError(f"{path} has none of the ids in {subset}. Delete that file to use every question.")
        log.info(f"Keeping the {len(questions):,} questions that {subset} lists.")
    return [Case(question, None) for question in questions]


async def _score(jobs: Jobs, case: Case[None], entry: Entry) -> ScoreRow:
    if not entry.answer:
        return {"coverage": 0.0}
    items = [rubric.description for rubric in case.question.rubrics]
    batches = (items[start : start + _ITEMS_A_CALL] for start in range(0, len(items), _ITEMS_A_CALL))
    rated = await together(
        COVERAGE.ask(jobs, case.templates, entry.answer, numbered_lines(batch), items=len(batch)) for batch in batches
    )
    levels = [level for batch in rated for level in batch]
    return {"coverage": statistics.fmean(levels), "levels": levels}


BENCHMARK = Benchmark(
    load=_load,
    score=_score,
    metrics=("coverage",),
    calls=lambda case: math.ceil(len(case.question.rubrics) / _ITEMS_A_CALL),
    data=_DATA,
    published=(
        HubFile("realliyifei/ResearchQA", _DATA, _DATA.name, "87cdd81df0c5ea96de293859233e8e64dac3d168"),
        HubFile("rl-research/researchqa_official_subset_ids", _DATA.with_name(_SUBSET), _SUBSET),
    ),
    prompts=(COVERAGE,),
    request="Write about 250 words, in one to three paragraphs without lists, and cite a source for each statement.",
)
