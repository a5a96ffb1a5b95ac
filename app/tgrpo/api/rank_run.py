"""Judging a run's stored rollouts again. Nothing is sampled, and the run itself stays as it is."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.core.schema import Usage
from tgrpo.core.text import excerpt
from tgrpo.rewards.judging.ranking import Ranking
from tgrpo.rewards.judging.rehearsal import Rehearsal
from tgrpo.rewards.movement import Movement, in_all, movement
from tgrpo.runtime.jobs import Jobs, Recalling, Remembered
from tgrpo.runtime.journal import JOURNAL
from tgrpo.runtime.spend import left_out, total_cost
from tgrpo.session.configuring import Invocation
from tgrpo.session.folders import command_to_view, reading_journal
from tgrpo.session.ranking import Tally
from tgrpo.session.rejudging import plan_rejudging
from tgrpo.session.streaming import in_order
from tgrpo.session.workers import missing_here
from tgrpo.training.rejudged import MovedGroup, keep_moved
from tgrpo.training.stored_groups import StoredGroup

_GROUPS_AT_ONCE = 64


@dataclass(frozen=True)
class RejudgingForecast:
    """What a dry run shows."""

    groups: int
    changes: list[str]
    reused: int  # verdicts
    spend: dict[str, Usage]
    cost: float | None
    currency: str
    warnings: list[str]


async def forecast_rejudging(invocation: Invocation, run: Path, steps: str, rubrics: Path | None) -> RejudgingForecast:
    with ExitStack() as stack:
        plan = plan_rejudging(invocation, stack.enter_context(reading_journal(run)), steps, rubrics)
        workload, config = plan.workload, plan.workload.spec.config
        chain = [Recalling(plan.runs_own_results(), rehearsal := Rehearsal(workload.spec))]
        if (workload.folder / JOURNAL).is_file():
            earlier = Remembered(stack.enter_context(reading_journal(workload.folder)), workload.spec)
            chain.append(Recalling(earlier, chain[-1]))
        for stored in plan.stored():
            await plan.rank(chain[-1], stored)
    return RejudgingForecast(
        groups=plan.groups,
        changes=plan.changes,
        reused=sum(len(each.recalled) for each in chain),
        spend=rehearsal.spend,
        cost=total_cost(rehearsal.spend, config.prices),
        currency=config.prices.currency + left_out(rehearsal.spend, config),
        warnings=missing_here(invocation.environment, config, workload.kinds),
    )


async def rejudge(
    invocation: Invocation, run: Path, steps: str, rubrics: Path | None, emit: Callable[[dict[str, Any]], None]
) -> list[str]:
    """Passes each group's new ranking to `emit`, in order, and returns how the rankings moved, in words."""
    tally, movements, groups = Tally(), list[Movement](), list[MovedGroup]()

    def record(judged: tuple[StoredGroup, Ranking]) -> None:
        (stored, ranking), score = judged, judged[0].group.score
        tally.add(ranking)
        row: dict[str, Any] = {"step": stored.step, "group": stored.name, "rewards_before": score and score.rewards}
        if score and ranking.rewards:
            movements.append(movement(score.rewards, ranking.rewards))
            row["moved"], query = movements[-1].moved, excerpt(stored.group.question.query, 160)
            rewards = {"before": score.rewards, "after": ranking.rewards}
            groups.append(MovedGroup(step=stored.step, name=stored.name, query=query, moved=row["moved"], **rewards))
        emit(row | ranking.as_row())

    async def work(jobs: Jobs) -> None:
        calls = Recalling(plan.runs_own_results(), jobs)

        async def judge(stored: StoredGroup) -> tuple[StoredGroup, Ranking]:
            return stored, await plan.rank(calls, stored)

        await in_order(plan.stored(), judge, record, lambda _: 1 / _GROUPS_AT_ONCE)

    with reading_journal(run) as journal:
        plan = plan_rejudging(invocation, journal, steps, rubrics)
        await plan.workload.run(work, "judging again", lambda: (tally.groups, plan.groups))
    tally.warn()
    tally.stop_if_none_was_judged(plan.workload.spec.config)
    summary = in_all(movements, plan.trained_with.rollout.group_size).describe()
    if uncompared := tally.groups - len(movements):
        summary.append(f"{uncompared:,} more are not compared, since they were skipped then or now.")
    keep_moved(run, plan.changes, summary, groups)
    where = f"To see those that moved most, run `{command_to_view(run)}` and open Check the judge."
    return summary + [where] * any(each.moved for each in movements)
