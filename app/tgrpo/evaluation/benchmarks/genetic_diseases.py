"""GeneticDiseasesQA: rubric items that are met or not, and the share of cited claims that their sources support."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tgrpo.agents.tasks.citing import claims_in
from tgrpo.core.concurrency import together
from tgrpo.core.errors import InputError
from tgrpo.core.records import Entry, Question, Rubric
from tgrpo.core.text import digest
from tgrpo.core.values import list_from, truth_from
from tgrpo.data.rows import read_rows
from tgrpo.data.values import as_object, as_text
from tgrpo.evaluation.base import Benchmark, Case, ReadQuestions, ScoreRow
from tgrpo.evaluation.benchmarks.healthbench import CRITERION, criteria_met
from tgrpo.evaluation.prompts import JudgePrompt, numbered_lines
from tgrpo.evaluation.sources import HubFile
from tgrpo.models.replies import JsonObject, read_json
from tgrpo.runtime.jobs import Jobs

NAMES = ("correct_answer", "synthesis", "evidence_quality", "consistency")
_PREVIEW_CHARS = 100
_USUAL_SOURCES = 8  # assumed, for the estimate
_INVENTED = "No tool returned a source with this id."
_DATA, _TYPES = Path("datasets/genetic-diseases/genetic_diseases_qa.json"), "question_types.json"


def read_support(reply: str, items: int) -> list[bool]:
    """Reads whether each claim is supported. The official prompt gives no verdicts for a page without content."""

    def verdicts(found: JsonObject) -> list[bool]:
        return [truth_from(as_object(claim).get("is_supported")) for claim in list_from(found["claims"])]

    if (supported := read_json(reply, ["claims"], verdicts)) and len(supported) != items:
        raise ValueError(f"{len(supported)} verdicts for {items} claims")
    return supported


SUPPORT = JudgePrompt(
    "source_support",
    ("prompt", "content", "claims"),
    "A report that answers the prompt cites a source with this content for each numbered claim. Say for each, in "
    "order, whether the content fully supports it. If the content is only a title, a claim on that title's subject "
    "counts as supported. If it is empty, filler or an error page, give an empty list.",
    '{"claims": [{"explanation": "one sentence", "is_supported": true}]}',
    read_support,
)


def _rubrics(listed: object, where: str) -> list[Rubric]:
    rubrics = []
    for item in map(as_object, list_from(listed)):
        name = str(item.get("name")).strip().lower().removesuffix("_detail")
        if name not in NAMES or not (criterion := as_text(item.get("criterion"))):
            raise InputError(f'{where}: each rubric needs a "criterion", and a "name" from {", ".join(NAMES)}.')
        rubrics.append(Rubric(description=criterion, title=name))
    return rubrics


def _question(where: str, row: Mapping[str, Any], types: Mapping[str, Any], types_file: Path) -> Question:
    kind, variant = as_object(types.get(str(row.get("question_type")).strip().lower())), as_text(row.get("variant"))
    if not variant or not isinstance(kind.get("template"), str):
        raise InputError(f'{where}: give a "variant", and a "question_type" that has a template in {types_file}.')
    if not (rubrics := _rubrics(kind.get("rubrics"), str(types_file)) + _rubrics(row.get("rubrics"), where)):
        raise InputError(f'{where}: the question has no "rubrics", and nor has its type.')
    query = kind["template"].replace("{variant}", variant)
    return Question(id=as_text(row.get("id")) or digest(query), query=query, rubrics=rubrics)


def _load(path: Path, _: ReadQuestions) -> list[Case[None]]:
    file = path / _DATA.name if path.is_dir() else path
    if not (types_file := file.with_name(_TYPES)).is_file():
        raise InputError(f"{types_file} does not exist. Keep both of the benchmark's files in one folder.")
    types = read_rows(types_file)[0][1]
    return [Case(_question(where, row, types, types_file), None) for where, row in read_rows(file)]


async def _consistency(jobs: Jobs, case: Case[None], entry: Entry, cited: Mapping[str, list[str]]) -> float:
    async def checked(name: str, claims: list[str]) -> list[bool]:
        if name not in entry.sources:
            return [False] * len(claims)
        texts = case.question.query, entry.sources[name], numbered_lines(claims)
        return list(await SUPPORT.ask(jobs, case.templates, *texts, items=len(claims)))

    verdicts = [each for source in await together(checked(*item) for item in cited.items()) for each in source]
    return statistics.fmean(verdicts or [0])


async def _score(jobs: Jobs, case: Case[None], entry: Entry) -> ScoreRow:
    rubrics, cited = case.question.rubrics, dict[str, list[str]]()
    if not entry.answer:
        return dict.fromkeys(["score", *(rubric.title for rubric in rubrics)], 0.0)
    for claim in claims_in(entry.answer):
        for name in claim.ids:
            cited.setdefault(name, []).append(claim.text)
    previews = [f"[{name}]: {entry.sources.get(name, _INVENTED)[:_PREVIEW_CHARS]}..." for name in cited]
    shown = "\n\n".join([entry.answer, "The cited sources begin:", *previews]) if cited else entry.answer
    items = [rubric for rubric in rubrics if rubric.title != "consistency"]
    met = await criteria_met(jobs, case.templates, case.question, shown, [rubric.description for rubric in items])
    values = [(rubric.title, float(is_met)) for rubric, is_met in zip(items, met, strict=True)]
    if count := len(rubrics) - len(items):
        values += [("consistency", await _consistency(jobs, case, entry, cited))] * count
    by_name = {name: statistics.fmean(value for other, value in values if other == name) for name, _ in values}
    return {"score": statistics.fmean(value for _, value in values)} | by_name


BENCHMARK = Benchmark(
    load=_load,
    score=_score,
    metrics=("score", *NAMES),
    calls=lambda case: len(case.question.rubrics) + _USUAL_SOURCES,
    data=_DATA,
    published=tuple(
        HubFile("rl-research/genetic_diseases_qa", _DATA.with_name(name), name) for name in (_DATA.name, _TYPES)
    ),
    prompts=(CRITERION, SUPPORT),
    needs_citations=True,
    config="dr-tulu",
)
