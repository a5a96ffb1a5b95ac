"""A command's time on the queue: Redis, workers, checks before any work, and the display."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import structlog
from redis.asyncio import Redis
from redis.exceptions import AuthenticationError, ResponseError
from rich.live import Live

from tgrpo.api.private_redis import private_redis
from tgrpo.cli.console import errors
from tgrpo.cli.display import live_view, progress_line
from tgrpo.errors import InputError, Stopped, first_leaf
from tgrpo.files import json_document, write_atomically
from tgrpo.jobs.kinds import Kind, RunSpec
from tgrpo.jobs.status import STATUS_FILE, Progress, Status, status_of
from tgrpo.queue import broker as queue
from tgrpo.queue import roster
from tgrpo.queue.dispatcher import Jobs
from tgrpo.queue.mailbox import Mailbox
from tgrpo.queue.wire import REDIS_DOWN, WorkerCard
from tgrpo.runs.folder import Folder
from tgrpo.scrubbing import scrub
from tgrpo.settings.config import Config
from tgrpo.settings.environment import Environment
from tgrpo.settings.requirements import equipment_of, lacks
from tgrpo_workers.roles import serve

T = TypeVar("T")
Kinds = Sequence[Kind[Any, Any]]
log = structlog.get_logger()
KEYLESS_HINT = "Put keys in .env (see .env.example). To try tgrpo without any key, run `make demo`."


def own_environment(environment: Environment, config: Config) -> Environment:
    """For workers in this process, where a config or --set may choose another model than the variable names."""
    return environment.model_copy(update={"tournament_judge_model_name": config.judge.model})


def missing_here(environment: Environment, config: Config, kinds: Kinds) -> list[str]:
    """What this process lacks, if it is to run the workers itself."""
    if environment.tgrpo_redis_url:
        return []
    parts = [part for kind in kinds for part in kind.needs]
    return lacks(equipment_of(own_environment(environment, config)), config, parts)


def refuse(missing: Sequence[str]) -> InputError:
    hint = [KEYLESS_HINT] if any(" is not set" in line for line in missing) else []
    return InputError("\n".join(["Nothing was started, because:", *(f"  {line}" for line in missing), *hint]))


async def on_the_queue(
    folder: Folder,
    spec: RunSpec,
    environment: Environment,
    kinds: Kinds,
    work: Callable[[Jobs], Awaitable[T]],
    progress: Callable[[Jobs], Progress],
) -> T:
    async with _redis_and_workers(environment, spec.config, kinds) as redis:
        jobs = Jobs(Mailbox(redis, folder.id, spec), folder.journal, spec.config)

        def snapshot() -> Status:
            return status_of(jobs, progress(jobs), {kind.role for kind in kinds})

        showing, stopped = asyncio.create_task(_show(folder, snapshot)), ""
        try:
            await _wait_for_workers(redis, jobs, kinds, remote=bool(environment.tgrpo_redis_url))
            return await jobs.run(lambda: work(jobs))
        except BaseException as error:
            stopped = scrub(str(first_leaf(error))) or "Interrupted."
            raise
        finally:
            showing.cancel()
            _save_status(folder, snapshot().model_dump() | {"stopped": stopped})
            await asyncio.wait([showing])


@asynccontextmanager
async def _redis_and_workers(environment: Environment, config: Config, kinds: Kinds) -> AsyncIterator[Redis]:
    if environment.tgrpo_redis_url:
        yield queue.connect(environment.tgrpo_redis_url)
        return
    if missing := missing_here(environment, config, kinds):
        raise refuse(missing)
    slots = {kind.role: getattr(config.concurrency, kind.role) for kind in kinds}
    async with private_redis() as url, anyio.create_task_group() as tasks:
        tasks.start_soon(serve, url, own_environment(environment, config), slots, asyncio.Event())
        yield queue.connect(url)
        tasks.cancel_scope.cancel()


async def reach_workers(redis: Redis) -> list[WorkerCard]:
    try:
        return await roster.live_workers(redis)
    except AuthenticationError:
        raise InputError("TGRPO_REDIS_URL: Redis refused the password. Write redis://:PASSWORD@host:port.") from None
    except ResponseError as error:
        raise InputError(f"TGRPO_REDIS_URL: Redis answered: {error}") from None
    except REDIS_DOWN as error:
        raise Stopped(
            f"Redis cannot be reached ({error}) Start it, or unset TGRPO_REDIS_URL to use a private one."
        ) from None


async def _wait_for_workers(redis: Redis, jobs: Jobs, kinds: Kinds, *, remote: bool) -> None:
    """Waits for every role to have a worker, so that nothing is paid for that could not be finished."""
    config, started, told = jobs.config, time.monotonic(), False
    while True:
        jobs.workers = workers = await reach_workers(redis)
        absent = sorted({kind.role for kind in kinds} - {worker.role for worker in workers})
        waited = time.monotonic() - started
        if not absent or waited > 2 * roster.BEAT_SECONDS:
            if missing := roster.unfit_roles(workers, kinds, config):
                raise refuse(missing)
            if not absent:
                return
            complaint = f"No worker serves: {', '.join(absent)}. Start them with `tgrpo worker ROLE`."
            if waited > max(config.pipeline.patience_seconds, 20):
                raise Stopped(complaint)
            if remote and not told:
                log.warning(f"{complaint} Waiting.")
                told = True
        await asyncio.sleep(0.05)


async def _show(folder: Folder, snapshot: Callable[[], Status]) -> None:
    """On a terminal, a live display. Elsewhere, a line twice a minute."""
    logged = time.monotonic()
    with Live(console=errors, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            await asyncio.sleep(0.5)
            status = snapshot()
            _save_status(folder, status.model_dump())
            if errors.is_terminal:
                live.update(live_view(status), refresh=True)
            elif time.monotonic() - logged > 30:
                log.info(progress_line(status.progress))
                logged = time.monotonic()


def _save_status(folder: Folder, status: object) -> None:
    with suppress(OSError):  # a full disk is the journal's to report
        write_atomically(folder.path / STATUS_FILE, json_document(status))
