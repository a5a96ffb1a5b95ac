"""Which handler serves which kind of job, and running workers for some roles in this process."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from tgrpo import registry
from tgrpo.benchmarks.base import benchmark_named
from tgrpo.errors import Fault, ServiceError
from tgrpo.jobs import kinds
from tgrpo.jobs.kinds import AnyKind, PromptKind, Role
from tgrpo.jobs.spec import RunSpec
from tgrpo.judging.studies import REPHRASE
from tgrpo.plugins import running_with
from tgrpo.queue import broker
from tgrpo.queue.worker import Service, Worker
from tgrpo.schema import Record
from tgrpo.services.closing import closing_clients
from tgrpo.settings.environment import Environment
from tgrpo.settings.requirements import capabilities_of, lacks
from tgrpo_workers import judge, rollout, score, teacher, trainer
from tgrpo_workers.resources import Resources, RunJob

Handler = Callable[[Resources, Any, RunJob], Awaitable[Record]]
_HANDLERS: dict[AnyKind, Handler] = {
    kinds.ROLLOUT: rollout.rollout,
    kinds.REFERENCE: rollout.reference,
    kinds.TEACH: teacher.teach,
    kinds.LIST_TOOLS: rollout.list_tools,
    kinds.SERVED: rollout.served,
    kinds.LOOK_UP: rollout.look_up,
    kinds.READ_PAGE: rollout.read_page,
    kinds.MATCH: judge.match,
    kinds.GRADE: judge.grade,
    kinds.SCORE: score.score,
    kinds.UPDATE: trainer.update,
    kinds.WARM_START: trainer.warm_start,
    kinds.DISCARD: trainer.discard,
}


def _handlers() -> dict[str, tuple[AnyKind, Handler]]:
    """Returns each kind's handler by the kind's name. Benchmarks bring their own prompts."""
    benchmarks = map(benchmark_named, registry.names("benchmarks"))
    declared = [kind for benchmark in benchmarks for kind in (*benchmark.kinds, *benchmark.optional_kinds)]
    prompts = [
        kind
        for kind in (*declared, kinds.CONTRAST, kinds.FIRST_RUBRICS, kinds.WRITE_QUESTIONS, REPHRASE)
        if isinstance(kind, PromptKind)
    ]
    handlers = _HANDLERS | {kind: partial(judge.prompt, kind) for kind in prompts}
    return {kind.name: (kind, handler) for kind, handler in handlers.items()}


async def serve(url: str, environment: Environment, slots: Mapping[Role, int], drain: asyncio.Event) -> None:
    """Runs a worker for each role in `slots` until `drain` is set."""
    resources = Resources(environment, sampling_slots=slots.get("rollout", 16))
    handlers, capabilities = _handlers(), capabilities_of(environment)

    async def handle(job: RunJob) -> Record:
        kind, handler = handlers[job.delivery.kind]
        if missing := lacks(capabilities, job.spec.config, kind.needs):
            raise ServiceError(
                Fault.PASSING, f"A worker on {socket.gethostname()} refuses the job. {' '.join(missing)}"
            )
        running_with.set(job.spec.config.plugins)
        return await handler(resources, kind.request.model_validate(job.delivery.request), job)

    service = Service(handle, RunSpec, capabilities.model_dump(mode="json"), environment.rate_limits())
    async with closing_clients(), asyncio.TaskGroup() as tasks:
        redis = broker.connect(url)
        for role, count in slots.items():
            tasks.create_task(Worker(redis, role, count, service).serve(drain))
