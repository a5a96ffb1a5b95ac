"""Which handler serves which kind of job, and running workers for some roles in this process."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from tgrpo.agents.jobs import ROLLOUT, SERVED, TEACH
from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.log import log
from tgrpo.core.open_files import raise_file_limit
from tgrpo.core.plugins import running_with
from tgrpo.core.schema import Record
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.requirements import capabilities_of
from tgrpo.core.settings.secrets import PluginTables, with_variables
from tgrpo.evaluation.base import benchmark_named
from tgrpo.rewards.audits.studies import REPHRASE
from tgrpo.rewards.jobs import CONTRAST, ENTAIL, FIRST_RUBRICS, FUNCTION, GRADE, LIST, MATCH, SCORE
from tgrpo.runtime.closing import closing_clients
from tgrpo.runtime.kinds import AnyKind, PromptKind, Role
from tgrpo.runtime.queue import broker
from tgrpo.runtime.queue.worker import Service, Worker
from tgrpo.runtime.spec import RunSpec
from tgrpo.tools.jobs import LIST_TOOLS, LOOK_UP, READ_PAGE
from tgrpo.training.authoring import WRITE_QUESTIONS
from tgrpo.training.jobs import DISCARD, OUTLOOK, REFERENCE, UPDATE, WARM_START, WINDOW
from tgrpo_workers import checks, judge, rollout, score, teacher, trainer
from tgrpo_workers.checks import CHECKS
from tgrpo_workers.monitoring import Monitor
from tgrpo_workers.resources import Resources, RunJob

Handler = Callable[[Resources, Any, RunJob], Awaitable[Record]]
_FILES_A_SLOT, _OTHER_FILES = {"rollout": 5, "judge": 2}, 64  # a rollout has its sampler, search, reader and Redis
_HANDLERS: dict[AnyKind, Handler] = {
    ROLLOUT: rollout.rollout,
    REFERENCE: rollout.reference,
    TEACH: teacher.teach,
    LIST_TOOLS: rollout.list_tools,
    SERVED: rollout.served,
    LOOK_UP: rollout.look_up,
    READ_PAGE: rollout.read_page,
    MATCH: judge.match,
    LIST: judge.score_list,
    GRADE: judge.grade,
    ENTAIL: judge.entail,
    SCORE: score.score,
    FUNCTION: score.function,
    UPDATE: trainer.update,
    WARM_START: trainer.warm_start,
    WINDOW: trainer.window,
    OUTLOOK: trainer.outlook,
    DISCARD: trainer.discard,
    **dict.fromkeys(CHECKS.values(), checks.check),
}


def _handlers() -> dict[str, tuple[AnyKind, Handler]]:
    """Returns each kind's handler by the kind's name. Benchmarks bring their own prompts."""
    benchmarks = map(benchmark_named, registry.names("benchmarks"))
    declared = [kind for benchmark in benchmarks for kind in (*benchmark.kinds, *benchmark.optional_kinds)]
    prompts = [
        kind for kind in (*declared, CONTRAST, FIRST_RUBRICS, WRITE_QUESTIONS, REPHRASE) if isinstance(kind, PromptKind)
    ]
    handlers = _HANDLERS | {kind: partial(judge.prompt, kind) for kind in prompts}
    return {kind.name: (kind, handler) for kind, handler in handlers.items()}


def _within_the_file_limit(slots: Mapping[Role, int]) -> Mapping[Role, int]:
    """Returns fewer slots, if their connections would pass the limit on open files."""
    limit = raise_file_limit()
    needed = sum(_FILES_A_SLOT.get(role, 0) * count for role, count in slots.items())
    if needed <= (room := max(limit - _OTHER_FILES, 0)):
        return slots
    fewer = {role: max(count * room // needed, 1) if role in _FILES_A_SLOT else count for role, count in slots.items()}
    log.warning(f"This process may open only {limit} files, so it has fewer slots. Raise `ulimit -n`.", **fewer)
    return fewer


async def serve(
    url: str,
    environment: Environment,
    slots: Mapping[Role, int],
    drain: asyncio.Event,
    *,
    is_shared: bool = False,
    metrics_socket: socket.socket | None = None,
) -> None:
    """Runs a worker for each role in `slots` until `drain` is set. Shared ones serve other processes' runs."""
    slots = _within_the_file_limit(slots)
    resources = Resources(environment, sampling_slots=slots.get("rollout", 16))
    handlers, capabilities = _handlers(), capabilities_of(environment)

    async def handle(job: RunJob) -> Record:
        kind, handler = handlers[job.kind]
        running_with.set(PluginTables(config := job.spec.config))
        job.spec = job.spec.model_copy(update={"config": with_variables(config, kind.needs)})
        return await handler(resources, kind.request.model_validate(job.request), job)

    monitor = Monitor() if metrics_socket else None
    limits = environment.rate_limits()
    service = Service(handle, RunSpec, capabilities.model_dump(mode="json"), limits, monitor, is_shared)
    async with closing_clients(), asyncio.TaskGroup() as tasks:
        redis, drained = broker.connect(url), asyncio.Event()
        workers = [Worker(redis, role, count, service) for role, count in slots.items()]
        if monitor and metrics_socket:
            tasks.create_task(monitor.serve(workers, metrics_socket, drained))
        await together(worker.serve(drain) for worker in workers)
        drained.set()
