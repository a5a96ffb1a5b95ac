"""Running any benchmark: the policy answers each question, and the benchmark scores the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.agents.answering import attempted
from tgrpo.core.errors import JOB_FAILED, Stopped
from tgrpo.core.files import json_document
from tgrpo.core.log import log
from tgrpo.core.ownership import write_output
from tgrpo.core.records import Entry, Message, Question
from tgrpo.core.schema import Usage
from tgrpo.evaluation.base import Case, ScoreRow
from tgrpo.evaluation.results import ResultsFile
from tgrpo.evaluation.summary import RESULTS, SUMMARY, summary_of
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.spend import left_out, total_cost
from tgrpo.session.evaluation_plan import EvaluationPlan
from tgrpo.session.workers import missing_here
from tgrpo.session.workload import Workload, one_command
from tgrpo.tools.privacy import has_live_data
from tgrpo.training.estimate import judgement_spend, rollout_spend


@dataclass(frozen=True)
class Evaluation:
    """A benchmark's outcome. The folder holds it too, as summary.json and results.jsonl."""

    folder: Path
    summary: dict[str, Any]
    results: list[dict[str, Any]]  # a row for each question that has been asked so far


@dataclass(frozen=True)
class EvaluationForecast:
    """What is left to do of one benchmark, and a rough figure for what that takes."""

    name: str
    questions: int
    left: int
    spend: dict[str, Usage]
    cost: float | None
    currency: str
    warnings: list[str]

    def __str__(self) -> str:
        calls = ", ".join(f"{usage.calls:,} {service}" for service, usage in self.spend.items() if usage.calls)
        cost = "" if self.cost is None else f", for about {self.cost:,.2f} {self.currency}"
        work = f" Expect about these calls: {calls}{cost}." if calls else ""
        return f"{self.name}: {self.left:,} of {self.questions:,} questions are left to do.{work}"


def forecast_of(plan: EvaluationPlan) -> EvaluationForecast:
    config, done = plan.policy.config, ResultsFile(plan.folder / RESULTS, plan.marks()).finished()
    is_asked_afresh = plan.given is None and has_live_data(config.tools)
    left = [case for case in plan.chosen if is_asked_afresh or case.question.id not in done]
    left = left if plan.given is None else [case for case in left if case.question.id in plan.given]
    spend = rollout_spend(config, len(left)) if plan.given is None else {}
    if services := {part for kind in plan.benchmark.kinds for part in kind.needs}:
        calls = sum(map(plan.benchmark.calls, left)) / len(services)
        spend |= dict.fromkeys(sorted(services), judgement_spend(calls))
    missing = missing_here(plan.policy.invocation.environment, config, plan.kinds)
    cost, currency = total_cost(spend, config.prices), config.prices.currency + left_out(spend, config)
    return EvaluationForecast(plan.name, len(plan.chosen), len(left), spend, cost, currency, missing)


async def run_evaluations(plans: Sequence[EvaluationPlan]) -> list[Evaluation]:
    """Runs each in turn, under one budget."""
    for plan in plans:
        log.info(str(forecast_of(plan)))
    with one_command():
        return [await _run(plan) for plan in plans]


async def _run(plan: EvaluationPlan) -> Evaluation:
    results, rows = ResultsFile(plan.folder / RESULTS, plan.marks()), list[ScoreRow]()

    def save(new: Mapping[int, ScoreRow]) -> None:
        rows[:] = results.save(new.values())

    workload = Workload(plan.policy.invocation, plan.journal_folder, plan.policy.spec, plan.kinds, shared=True)
    try:
        await workload.for_each(plan.chosen, lambda jobs, case: _row(plan, jobs, case), plan.name, save=save)
    finally:
        summary = summary_of(plan.benchmark, rows, plan.facts)
        if rows:
            write_output(plan.folder / SUMMARY, json_document(summary))
    if failed := [row for row in rows if row["status"] == "missing"]:
        cause = f"Question {failed[0]['id']}: {failed[0].get('error', 'Check the judge with `tgrpo doctor`.')}"
        if not summary["scored"]:
            raise Stopped(f"{plan.name}: no answer could be scored. {cause}")
        log.warning(
            f"{plan.name}: {len(failed)} questions failed and are in no mean. A rerun tries them again. {cause}"
        )
    return Evaluation(plan.folder, summary, rows)


async def _row(plan: EvaluationPlan, jobs: Jobs, case: Case[Any]) -> ScoreRow:
    """Returns a question's row. If answering or judging fails, the row says so and has no score."""
    question = case.question
    row = question.model_dump(include={"id", "query", "rubrics"}, exclude_defaults=True)
    row |= {"references": question.answers} if question.answers else {}
    entry: Entry | None
    try:
        if plan.given is None:
            entry = attempted(await plan.policy.answer(jobs, _with_request(question, plan.benchmark.request))).entry
        elif (entry := plan.given.get(question.id)) is None:
            return row | {"status": "unscored"}
        row |= {"answer": entry.answer, "status": "scored" if entry.answer else "blank"}
        row |= {"format": entry.format} if plan.given is None else {}
        return row | await plan.benchmark.score(jobs, case, entry)
    except JOB_FAILED as error:
        return row | {"status": "missing", "error": str(error)}


def _with_request(question: Question, request: str) -> Question:
    """Returns the question as the agent gets it. A judge sees it without the request."""
    if not request:
        return question
    last = [Message(role="user", content=f"{message.content}\n\n{request}") for message in question.messages[-1:]]
    changes = {"query": f"{question.query}\n\n{request}", "messages": (*question.messages[:-1], *last)}
    return question.model_copy(update=changes)
