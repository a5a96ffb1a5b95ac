"""Which handler serves which kind of job, and running workers for some roles in this process."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from tgrpo.jobs import kinds
from tgrpo.jobs.kinds import Kind, Role
from tgrpo.queue import broker as queue
from tgrpo.queue.worker import Job, Worker
from tgrpo.records import Record
from tgrpo.settings.environment import Environment
from tgrpo_workers import evaluation, judge, rollout, rubrics, score, trainer
from tgrpo_workers.resources import Resources

HANDLERS: dict[Kind[Any, Any], Callable[[Resources, Any, Job], Awaitable[Record]]] = {
    kinds.ROLLOUT: rollout.rollout,
    kinds.MATCH: judge.match,
    kinds.GRADE: judge.grade,
    kinds.REPHRASE: evaluation.rephrase,
    kinds.SAME_MEANING: evaluation.same_meaning,
    kinds.SERVED: evaluation.served,
    kinds.REFERENCE: rollout.reference,
    kinds.LOOK_UP: rollout.look_up,
    kinds.CONTRAST: rubrics.contrast,
    kinds.FIRST_RUBRICS: rubrics.first_rubrics,
    kinds.SCORE: score.score,
    kinds.UPDATE: trainer.update,
    kinds.WARM_START: trainer.warm_start,
    kinds.DISCARD: trainer.discard,
    kinds.RACE: evaluation.race_score,
    kinds.CLEAN: evaluation.clean,
    kinds.FIND_CITATIONS: evaluation.find_citations,
    kinds.DISTINCT: evaluation.distinct,
    kinds.CHECK_SUPPORT: evaluation.check_support,
    kinds.READ_PAGE: evaluation.read_page,
}


async def serve(url: str, environment: Environment, slots: Mapping[Role, int], drain: asyncio.Event) -> None:
    redis = queue.connect(url)
    resources = Resources(environment, sampling_slots=slots.get("rollout", 16))
    async with asyncio.TaskGroup() as tasks:
        for role, count in slots.items():
            handlers = {kind: partial(handler, resources) for kind, handler in HANDLERS.items() if kind.role == role}
            tasks.create_task(Worker(redis, environment, role, count, handlers).serve(drain))
