"""RACE and FACT as benchmarks: loading their tasks, and the jobs that score one report."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tgrpo.core.concurrency import together
from tgrpo.core.errors import JOB_FAILED, Unanswerable, is_too_long
from tgrpo.core.records import Entry, Question
from tgrpo.core.text import CUT_MARK, digest
from tgrpo.evaluation.base import Benchmark, Case, ScoreRow
from tgrpo.evaluation.benchmarks.deep_research import fact, files, race
from tgrpo.evaluation.benchmarks.deep_research.cleaning import CLEAN, without_citations
from tgrpo.evaluation.benchmarks.deep_research.race import DIMENSIONS, OVERALL, RACE, BenchTask
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import Text
from tgrpo.tools.jobs import READ_PAGE

DATA, FOLDER = Path("datasets/deep_research_bench"), "drb"
_USUAL_PAGES = 10  # that a report cites; assumed, for the estimate
_OVERLAP_CHARS = 2000  # between the parts of a page, so that no passage falls between two


class RaceMaterial(NamedTuple):
    """What scoring one report with RACE takes."""

    task: BenchTask
    reference: str
    authors_template: str | None


def question_of(task: BenchTask) -> Question:
    return Question(id=str(task.id), query=task.prompt)


def race_cases(folder: Path, tasks: list[BenchTask]) -> list[Case[RaceMaterial]]:
    tasks = files.with_criteria(folder, tasks)
    references = files.read_references(folder, tasks)
    templates = {language: files.authors_race_template(folder, language) for language in ("en", "zh")}
    return [
        Case(question_of(task), RaceMaterial(task, references[str(task.id)], templates[task.language]))
        for task in tasks
    ]


def task_cases(tasks: Sequence[BenchTask]) -> list[Case[BenchTask]]:
    return [Case(question_of(task), task) for task in tasks]


async def _as_article(jobs: Jobs, case: Case[BenchTask], entry: Entry) -> ScoreRow:
    return case.material.model_dump(include={"id", "prompt", "language"}) | {"article": entry.answer}


async def score_race(jobs: Jobs, case: Case[RaceMaterial], entry: Entry, *, clean: bool = False) -> ScoreRow:
    task, material = case.material.task, case.material
    judge, mark = jobs.config.evaluator.model, digest(case.judge_digest, material.authors_template, clean)
    result = partial(race.RaceResult, id=task.id, prompt=task.prompt, judge=judge, judge_digest=mark)
    if not entry.answer:
        return result(status="blank", scores=dict.fromkeys((*DIMENSIONS, OVERALL), 0.0)).line()
    try:
        article = await without_citations(jobs, entry.answer) if clean else entry.answer
        prompt = race.race_prompt(task, article, material.reference, material.authors_template)
        score = await jobs.call(RACE, "race", race.RaceRequest(task=task, prompt=prompt))
    except JOB_FAILED as error:
        return result(status="missing", error=str(error)).line()
    return result(scores=score.scores, reworded_criteria=score.reworded, omitted_criteria=score.omitted).line()


async def score_fact(jobs: Jobs, case: Case[BenchTask], entry: Entry) -> ScoreRow:
    result = partial(fact.FactResult, id=case.material.id, judge_digest=case.judge_digest)
    if not entry.answer:
        return result(status="blank").model_dump()
    try:
        citations = await jobs.call(fact.FIND_CITATIONS, "find_citations", Text(text=entry.answer))
    except JOB_FAILED as error:
        return result(status="missing", error=str(error)).model_dump()
    failures: list[str] = []
    checked = await together(_check_source(jobs, *source, failures) for source in fact.by_url(citations).items())
    counts = Counter(outcome for outcomes in checked for outcome in outcomes)
    return result(**counts, error=min(failures, default="")).model_dump()


async def _check_source(jobs: Jobs, url: str, statements: Sequence[str], failures: list[str]) -> Sequence[str]:
    """Returns each statement's support. A failure is added to `failures`, so that a rerun tries this page again."""
    try:
        page = (await jobs.call(READ_PAGE, "page", Text(text=url))).text
        if CUT_MARK in page:  # journals of earlier releases hold long pages without their middles
            page = (await jobs.call(READ_PAGE, "page/whole", Text(text=url))).text
        if page:
            statements = await _distinct(jobs, statements) if len(statements) > 1 else statements
            return await _support(jobs, page, statements)
    except JOB_FAILED as error:
        failures.append(str(error))
    return ["unknown"] * len(statements)


async def _support(jobs: Jobs, page: str, statements: Sequence[str]) -> Sequence[str]:
    """A page that is too long for the evaluator is read in halves, either of which may support a statement."""
    try:
        request = fact.CheckRequest(page=page, statements=statements)
        return (await jobs.call(fact.CHECK_SUPPORT, "check_support", request)).results
    except Unanswerable as error:
        if len(page) < 4 * _OVERLAP_CHARS or not is_too_long(error):
            raise
    halves = page[: len(page) // 2 + _OVERLAP_CHARS], page[len(page) // 2 :]
    found = await together(_support(jobs, half, statements) for half in halves)
    return [min(both, key=("supported", "unsupported", "unknown").index) for both in zip(*found, strict=True)]


async def _distinct(jobs: Jobs, statements: Sequence[str]) -> Sequence[str]:
    try:
        return (await jobs.call(fact.DISTINCT, "distinct", fact.Statements(statements=statements))).statements
    except JOB_FAILED:
        return statements


RACE_BENCHMARK = Benchmark(
    load=lambda folder, _: race_cases(folder, files.read_tasks(folder)),
    score=score_race,
    summarise=lambda rows: race.race_summary([files.race_result_from(row) for row in rows]),
    data=DATA,
    folder=FOLDER,
    metrics=(OVERALL, *DIMENSIONS),
    other_kinds=(RACE,),
    optional_kinds=(CLEAN,),
)
FACT_BENCHMARK = Benchmark(
    load=lambda folder, _: task_cases(files.read_tasks(folder)),
    score=score_fact,
    summarise=lambda rows: fact.fact_summary([fact.FactResult.model_validate(row) for row in rows]),
    data=DATA,
    folder=FOLDER,
    metrics=("supported",),
    calls=lambda case: 1 + 2 * _USUAL_PAGES,
    other_kinds=(fact.FIND_CITATIONS, fact.DISTINCT, fact.CHECK_SUPPORT, READ_PAGE),
)
REPORTS = Benchmark(load=FACT_BENCHMARK.load, score=_as_article, metrics=(), data=DATA)
"""The tasks with no scoring: `eval generate` only keeps the reports."""
