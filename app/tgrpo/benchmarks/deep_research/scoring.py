"""RACE and FACT for one report, as jobs. Each job is named by all that it is asked, and by who is asked."""

from collections import Counter
from collections.abc import Sequence

from tgrpo.benchmarks.deep_research import cleaning as rewriting
from tgrpo.benchmarks.deep_research import fact
from tgrpo.benchmarks.deep_research.fact import FactResult
from tgrpo.benchmarks.deep_research.race import DIMENSIONS, OVERALL, BenchTask, RaceResult, race_prompt
from tgrpo.concurrency import together
from tgrpo.errors import Outage, Unanswerable
from tgrpo.jobs import kinds
from tgrpo.jobs.kinds import CheckRequest, Kind, RaceRequest, Request, Result, Statements, Text
from tgrpo.queue.dispatcher import Jobs
from tgrpo.text import digest

FAILED = (Outage, Unanswerable)  # of one judgement. A bad key or an empty balance still stops the command.


async def ask_evaluator(jobs: Jobs, kind: Kind[Request, Result], request: Request) -> Result:
    return await jobs.call(kind, f"{kind.name}/{digest(jobs.config.evaluator.model, request.model_dump())}", request)


async def race(
    jobs: Jobs, task: BenchTask, article: str, reference: str, template: str | None, *, clean: bool
) -> RaceResult:
    names = {"id": task.id, "prompt": task.prompt, "judge": jobs.config.evaluator.model}
    if not article:
        return RaceResult(**names, status="blank", scores=dict.fromkeys((*DIMENSIONS, OVERALL), 0.0))
    try:
        article = await _cleaned(jobs, article) if clean else article
        request = RaceRequest(task=task, prompt=race_prompt(task, article, reference, template))
        score = await ask_evaluator(jobs, kinds.RACE, request)
    except FAILED as error:
        return RaceResult(**names, status="missing", error=str(error))
    return RaceResult(**names, scores=score.scores, reworded_criteria=score.reworded, omitted_criteria=score.omitted)


async def _cleaned(jobs: Jobs, article: str) -> str:
    parts = await together(ask_evaluator(jobs, kinds.CLEAN, Text(text=part)) for part in rewriting.parts_of(article))
    cleaned = "\n\n".join(part.text for part in parts if part.text)
    if len(cleaned) < min(100, len(article) // 2):
        raise Unanswerable("Cleaning left almost nothing of the report. Score it without --clean.")
    return cleaned


async def check_facts(jobs: Jobs, task: BenchTask, article: str) -> FactResult:
    if not article:
        return FactResult(id=task.id, status="blank")
    try:
        citations = await ask_evaluator(jobs, kinds.FIND_CITATIONS, Text(text=article))
    except FAILED as error:
        return FactResult(id=task.id, status="missing", error=str(error))
    checked = await together(_check_source(jobs, *source) for source in fact.by_url(citations).items())
    return FactResult(id=task.id, **Counter(result for results in checked for result in results))


async def _check_source(jobs: Jobs, url: str, statements: Sequence[str]) -> Sequence[str]:
    tools = jobs.config.tools
    try:
        source = tools.index if tools.search == "corpus" else "web"
        page = await jobs.call(kinds.READ_PAGE, f"page/{digest(source, url)}", Text(text=url))
        if page.text and len(statements) > 1:
            statements = await _distinct(jobs, statements)
        if page.text:
            request = CheckRequest(page=page.text, statements=statements)
            return (await ask_evaluator(jobs, kinds.CHECK_SUPPORT, request)).results
    except FAILED:
        pass
    return ["unknown"] * len(statements)


async def _distinct(jobs: Jobs, statements: Sequence[str]) -> Sequence[str]:
    try:
        return (await ask_evaluator(jobs, kinds.DISTINCT, Statements(statements=statements))).statements
    except FAILED:
        return statements
