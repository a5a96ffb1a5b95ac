"""A command's time on the queue: starting Redis and workers, the checks before any work, and its status."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

import anyio
from redis.asyncio import Redis
from redis.exceptions import AuthenticationError, OutOfMemoryError, ResponseError

from tgrpo.core.errors import InputError, Stopped, first_leaf
from tgrpo.core.files import json_document, write_atomically, writing_to
from tgrpo.core.listening import listen
from tgrpo.core.log import log
from tgrpo.core.schema import Usage
from tgrpo.core.scrubbing import scrub
from tgrpo.core.settings.config import ConcurrencySettings, Config
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.requirements import backend_lacks, capabilities_of, lacks
from tgrpo.core.threads import in_thread
from tgrpo.core.user_code import allow_listed
from tgrpo.runtime.closing import closing_clients
from tgrpo.runtime.jobs import Jobs, worker_lacks
from tgrpo.runtime.journal import Folder
from tgrpo.runtime.kinds import ROLES, AnyKind
from tgrpo.runtime.queue import broker, roster
from tgrpo.runtime.queue.connections import REDIS_DOWN, trouble_with
from tgrpo.runtime.queue.wire import WorkerInfo, is_in_this_process
from tgrpo.runtime.spec import RunSpec
from tgrpo.runtime.status import STATUS_FILE, Progress, Status, status_of
from tgrpo.session.configuring import Invocation
from tgrpo.session.prices import missing_prices
from tgrpo.session.private_redis import private_redis
from tgrpo.session.user_functions import code_for, with_code
from tgrpo.training.inputs import searches_by_meaning
from tgrpo_workers.roles import serve

T = TypeVar("T")

Kinds = Sequence[AnyKind]
KEYLESS_HINT = "Put keys in .env (see .env.example). To try tgrpo without any key, run `make demo`."
_OWN_START_SECONDS = 60
_pool: ContextVar[Redis | None] = ContextVar("pool", default=None)


def own_environment(environment: Environment, config: Config) -> Environment:
    """Returns the environment for workers in this process, where the config may name another judge model."""
    return environment.model_copy(update={"tournament_judge_model_name": config.judge.model})


def missing_here(environment: Environment, config: Config, kinds: Kinds) -> list[str]:
    """Returns the prices that the budget lacks, and what this process lacks if it is to run the workers itself."""
    unpriced = missing_prices(environment, config, kinds)
    if environment.tgrpo_redis_url:
        return unpriced
    parts = [part for kind in kinds for part in kind.needs]
    capabilities = capabilities_of(own_environment(environment, config))
    needs_torch = "tools" in parts and searches_by_meaning(config)
    return lacks(capabilities, config, parts) + backend_lacks(capabilities, "judges", "local") * needs_torch + unpriced


def require_here(environment: Environment, needs: Sequence[tuple[Config, Kinds]]) -> None:
    """Raises with all that is `missing_here` for these configs and kinds of job."""
    if missing := [line for config, kinds in needs for line in missing_here(environment, config, kinds)]:
        raise refuse(list(dict.fromkeys(missing)))


def missing_in_workers(workers: Sequence[WorkerInfo], spec: RunSpec, kinds: Kinds) -> list[str]:
    """Returns what is missing in each role that has workers, but none that could serve these kinds of job."""
    problems = defaultdict[str, list[str]](list)
    for kind in kinds:
        missing = {worker.id: worker_lacks(worker, spec, kind) for worker in workers if worker.role == kind.role}
        for worker, lacking in missing.items() if all(missing.values()) else ():
            problems[f"{kind.role} worker" + f" {worker}" * (not is_in_this_process(worker))] += lacking
    return [f"{worker}: {problem}" for worker, lacking in problems.items() for problem in dict.fromkeys(lacking)]


def refuse(missing: Sequence[str]) -> InputError:
    hint = [KEYLESS_HINT] if any(" is not set (" in line for line in missing) else []
    return InputError("\n".join(["Nothing was started, because:", *(f"  {line}" for line in missing), *hint]))


async def on_the_queue(
    invocation: Invocation,
    folder: Folder,
    spec: RunSpec,
    kinds: Kinds,
    work: Callable[[Jobs], Awaitable[T]],
    *,
    spend: dict[str, Usage],
    progress: Callable[[Jobs], Progress] | None = None,
) -> T:
    """Runs `work` with a Redis and workers for `kinds`. With `progress`, the folder's status is kept up to date."""
    spec = await in_thread(partial(with_code, invocation, spec, kinds))
    async with one_pool(invocation, [(spec.config, kinds)]) as redis:
        jobs = Jobs(redis, folder.id, folder.journal, spec, spend, _name_of(folder))
        async with AsyncExitStack() as stack:
            if progress:
                snapshot = partial(status_of, jobs, progress, {kind.role for kind in kinds})
                await stack.enter_async_context(_reporting(folder, snapshot, invocation.show_status))
            await _wait_for_workers(redis, jobs, kinds, remote=bool(invocation.environment.tgrpo_redis_url))
            return await jobs.run(lambda: work(jobs))


def _name_of(folder: Folder) -> str:
    """Returns a run's name, or that of the cache or evaluation that a command works in."""
    return next(part for part in reversed(folder.path.resolve().parts) if not re.fullmatch("[0-9a-f]{16}", part))


async def serve_jobs(
    environment: Environment, role: str, concurrency: int | None, drain: asyncio.Event, allowed: Sequence[str] = ()
) -> None:
    """Works for other coordinators, in one role or in "all", until `drain` is set. Jobs may call what is `allowed`."""
    if not environment.tgrpo_redis_url:
        raise InputError("TGRPO_REDIS_URL is not set. A worker needs the Redis that its coordinator uses.")
    slots = {name: concurrency or getattr(ConcurrencySettings(), name) for name in ROLES if role in (name, "all")}
    for code in map(allow_listed, allowed):
        log.info(f"allowed to run {code}", sha256=code.sha256[:12])
    host, port = environment.tgrpo_metrics_host, environment.tgrpo_metrics_port
    with nullcontext() if port is None else listen(host, port, "--metrics-port or --metrics-host") as listener:
        log.info("serving", **slots)
        await serve(environment.tgrpo_redis_url, environment, slots, drain, is_shared=True, metrics_socket=listener)


@asynccontextmanager
async def one_pool(invocation: Invocation, needs: Sequence[tuple[Config, Kinds]]) -> AsyncIterator[Redis]:
    """Starts Redis and workers for these configs and kinds of job, unless TGRPO_REDIS_URL names a pool.

    With several needs, all the work inside the block shares them.
    """
    environment = invocation.environment
    require_here(environment, needs)
    for config, kinds in needs if needs[1:] else ():  # workers say at their start what they may run
        await in_thread(partial(code_for, invocation, config, kinds))
    try:
        async with closing_clients(), AsyncExitStack() as stack:
            if (redis := _pool.get()) is None:
                url = environment.tgrpo_redis_url or await stack.enter_async_context(_own_workers(environment, needs))
                redis = broker.connect(url)
            if needs[1:]:
                stack.callback(_pool.reset, _pool.set(redis))
            yield redis
    except ExceptionGroup as group:
        raise first_leaf(group) from None


@asynccontextmanager
async def _own_workers(environment: Environment, needs: Sequence[tuple[Config, Kinds]]) -> AsyncIterator[str]:
    """Yields the address of a private Redis, which workers in this process serve with any judge model."""
    slots = {kind.role: getattr(config.concurrency, kind.role) for config, kinds in needs for kind in kinds}
    environment = environment.model_copy(update={"tournament_judge_model_name": ""})
    async with private_redis() as url, anyio.create_task_group() as tasks:
        tasks.start_soon(serve, url, environment, slots, asyncio.Event())
        yield url
        tasks.cancel_scope.cancel()


async def reach_workers(redis: Redis) -> list[WorkerInfo]:
    """Returns the live workers, or raises with what to do about a Redis that cannot be used."""
    try:
        if await _is_a_cluster(redis):
            raise InputError(
                "TGRPO_REDIS_URL names a Redis Cluster, which is not supported. Use a single Redis server."
            )
        return await roster.live(redis, WorkerInfo)
    except AuthenticationError:
        raise InputError("TGRPO_REDIS_URL: Redis refused the password. Write redis://:PASSWORD@host:port.") from None
    except OutOfMemoryError as error:
        raise Stopped(trouble_with(error)) from None
    except ResponseError as error:
        raise InputError(f"TGRPO_REDIS_URL: Redis answered: {error}") from None
    except REDIS_DOWN as error:
        raise Stopped(
            f"Redis cannot be reached ({error}) Start it, or unset TGRPO_REDIS_URL to use a private one."
        ) from None


async def settled_workers(redis: Redis, roles: Collection[str], *, is_shared: bool) -> list[WorkerInfo]:
    """Returns the live workers, once each role has one or has had the time to announce itself."""
    deadline = time.monotonic() + (2 * roster.BEAT_SECONDS if is_shared else _OWN_START_SECONDS)
    while True:
        workers = await reach_workers(redis)
        if {worker.role for worker in workers}.issuperset(roles) or time.monotonic() > deadline:
            return workers
        await asyncio.sleep(0.05)


async def _is_a_cluster(redis: Redis) -> bool:
    with suppress(ResponseError):  # a restricted user, or a managed Redis, may lack INFO
        return bool((await redis.info("cluster")).get("cluster_enabled"))
    return False


async def _wait_for_workers(redis: Redis, jobs: Jobs, kinds: Kinds, *, remote: bool) -> None:
    """Waits for every role to have a worker, so that nothing is paid for that could not be finished."""
    config, started, told = jobs.config, time.monotonic(), False
    while True:
        workers = await settled_workers(redis, roles := {kind.role for kind in kinds}, is_shared=remote)
        jobs.dispatcher.router.meet(workers)
        if missing := missing_in_workers(workers, jobs.spec, kinds):
            raise refuse(missing)
        if not (absent := sorted(roles - {worker.role for worker in workers})):
            return _name_the_unfit(workers, jobs.spec, kinds)
        complaint = f"No worker serves: {', '.join(absent)}. Start them with `tgrpo worker ROLE`."
        if time.monotonic() - started > max(config.pipeline.patience_seconds, 20):
            raise Stopped(complaint)
        if not told:
            log.warning(f"{complaint} Waiting.")
            told = True


def _name_the_unfit(workers: Sequence[WorkerInfo], spec: RunSpec, kinds: Kinds) -> None:
    for worker in workers:
        for problem in missing_in_workers([worker], spec, kinds)[:1]:
            log.warning(f"Passing over the {problem}")


@asynccontextmanager
async def _reporting(
    folder: Folder, snapshot: Callable[[], Status], show: Callable[[Status], None] | None
) -> AsyncIterator[None]:
    """Saves and shows a status twice a second, and at the end saves why the work stopped.

    The work stops as soon as a status cannot be saved, so that nothing is bought that could not be kept.
    """

    def save(status: Status) -> None:
        folder.check_in_place()
        with writing_to(folder.path):
            write_atomically(folder.path / STATUS_FILE, json_document(status.model_dump()))

    async def report() -> None:
        while True:
            await asyncio.sleep(0.5)
            save(status := snapshot())
            if show:
                show(status)

    ending = {}
    try:
        async with asyncio.TaskGroup() as tasks:
            reporting = tasks.create_task(report())
            yield
            reporting.cancel()
    except BaseException as error:
        ending = {name: getattr(first_leaf(error), name, "") for name in ("remedy", "assignment")}
        ending["stopped"] = scrub(str(first_leaf(error))) or "Interrupted."
        raise
    finally:
        with suppress(Stopped):
            save(snapshot().model_copy(update=ending))
