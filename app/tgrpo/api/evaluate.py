"""Running any benchmark: the policy answers each question, and the benchmark scores the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tgrpo.agents.jobs import ROLLOUT
from tgrpo.core.errors import Stopped
from tgrpo.core.files import json_document
from tgrpo.core.log import log
from tgrpo.core.ownership import write_output
from tgrpo.core.schema import Usage
from tgrpo.core.text import digest
from tgrpo.evaluation.base import ScoreRow
from tgrpo.evaluation.summary import SUMMARY, summary_of
from tgrpo.runtime.accounts import added
from tgrpo.runtime.spend import left_out, total_cost
from tgrpo.session.benchmark_run import EvaluationPlan
from tgrpo.session.policy import EvaluatedPolicy
from tgrpo.session.workers import one_pool
from tgrpo.session.workload import one_command
from tgrpo.training.estimate import judgement_spend, rollout_spend
from tgrpo.training.failing_agent import AgentBroken
from tgrpo.training.tracker import tracking


@dataclass(frozen=True)
class Evaluation:
    """A benchmark's outcome. The folder holds it too, with any rows that a higher limit left there."""

    folder: Path
    summary: dict[str, Any]
    results: list[dict[str, Any]]  # a row for each question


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


def forecast_of(name: str, plans: Sequence[EvaluationPlan]) -> EvaluationForecast:
    """Adds up some plans. An answer that several judges will score is counted once."""
    spend, asked, left_in_all = dict[str, Usage](), set[tuple[str, str, str]](), 0
    for plan in plans:
        done = set() if plan.asks_afresh else plan.results.finished(or_unmarked=True)
        left = [case for case in plan.chosen if case.question.id not in done]
        left = left if plan.given is None else [case for case in left if case.question.id in plan.given]
        left_in_all, policy = left_in_all + len(left), digest(plan.policy.settings)
        new = {(policy, case.question.id, case.question.query) for case in left} - asked
        asked |= new
        own = rollout_spend(plan.policy.config, len(new)) if ROLLOUT in plan.kinds else {}
        own |= {"sampler": judgement_spend(len(new))} if plan.options.server_model else {}
        if services := {part for kind in plan.benchmark.kinds for part in kind.needs}:
            calls = sum(map(plan.benchmark.calls, left)) / len(services)
            own |= dict.fromkeys(sorted(services), judgement_spend(calls))
        spend = added([*spend.items(), *own.items()])
    config, missing = plans[0].policy.config, list(dict.fromkeys(line for plan in plans for line in plan.missing))
    cost, currency = total_cost(spend, config.prices), config.prices.currency + left_out(spend, config)
    return EvaluationForecast(
        name, sum(len(plan.chosen) for plan in plans), left_in_all, spend, cost, currency, missing
    )


async def run_evaluations(plans: Sequence[EvaluationPlan]) -> list[Evaluation]:
    """Runs each in turn, under one budget and on one set of workers."""
    for plan in plans:
        log.info(str(forecast_of(plan.name, [plan])))
    with one_command():
        async with one_pool(plans[0].policy.invocation, [(plan.policy.config, plan.kinds) for plan in plans]):
            evaluations = [await run_evaluation(plan) for plan in plans]
    for plan, evaluation in zip(plans, evaluations, strict=True):
        if plan.policy.invocation.given.keys() & {"swanlab.mode", "wandb.mode"}:
            summary = evaluation.summary
            means = {f"{plan.name}/{name}": found["mean"] for name, found in summary["intervals"].items()}
            figures = means | {key: value for key, value in summary.items() if "/" in key}
            await send_to_trackers(plan.policy, plan.folder, digest(str(plan.folder), summary), figures)
    return evaluations


async def send_to_trackers(policy: EvaluatedPolicy, folder: Path, run_id: str, figures: Mapping[str, Any]) -> None:
    async with tracking(policy.config, folder, run_id[:12], {}) as track:
        track(policy.weights.step, {key: value for key, value in figures.items() if value is not None})


async def run_evaluation(plan: EvaluationPlan) -> Evaluation:
    rows, summary = list[ScoreRow](), dict[str, Any]()

    def summarise(saved: list[ScoreRow]) -> None:
        summed = partial(summary_of, plan.benchmark, facts=plan.facts, prices=plan.policy.config.prices)
        rows.extend(plan.chosen_of(saved))
        summary.update(summed(rows))
        if others := len(saved) - len(rows):
            log.info(f"{plan.folder} also has {others:,} questions from before, which count in its {SUMMARY}.")
        if saved:
            write_output(plan.folder / SUMMARY, json_document(summed(saved) if others else summary))

    await plan.run(summarise)
    if failures := plan.agent_failures:
        told = (
            f"{plan.name}: the agent failed on {len(failures)} of {len(plan.chosen)} questions, as here:\n{failures[0]}"
        )
        if len(failures) == len(plan.chosen):
            raise AgentBroken(told)
        log.warning(told)
    if failed := [row for row in rows if row["status"] == "missing"]:
        cause = f"Question {failed[0]['id']}: {failed[0].get('error', 'Check the judge with `tgrpo doctor`.')}"
        if not summary["scored"] and (not summary["blank"] or any("answer" in row for row in failed)):
            raise Stopped(f"{plan.name}: no answer could be scored. {cause}")
        log.warning(
            f"{plan.name}: {len(failed)} questions failed and are in no mean. A rerun tries them again. {cause}"
        )
    elif partly := [row for row in rows if row.get("error")]:
        cause = f"Question {partly[0]['id']}: {partly[0]['error']}"
        log.warning(f"{plan.name}: {len(partly)} questions were scored only in part. A rerun tries them again. {cause}")
    return Evaluation(plan.folder, summary, rows)
