"""`tgrpo worker`"""

import asyncio
from typing import Annotated, Literal

import structlog
import typer

from tgrpo.cli.lifecycle import run_async, start
from tgrpo.errors import InputError
from tgrpo.jobs.kinds import ROLES
from tgrpo.settings.config import ConcurrencySettings
from tgrpo_workers.roles import serve

log = structlog.get_logger()


def worker(
    role: Annotated[Literal["rollout", "judge", "score", "trainer", "all"], typer.Argument(help="The queue to serve.")],
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Jobs at a time.", show_default="rollout 128, judge 32")
    ] = None,
) -> None:
    """Serve jobs from the Redis at TGRPO_REDIS_URL. SIGTERM lets calls in flight finish first."""
    environment = start()
    if not environment.tgrpo_redis_url:
        raise InputError("TGRPO_REDIS_URL is not set. A worker needs the Redis that its coordinator uses.")
    slots = {name: concurrency or getattr(ConcurrencySettings(), name) for name in ROLES if role in (name, "all")}
    drain = asyncio.Event()

    def on_terminate() -> None:
        log.info("draining: calls in flight will finish, and unfinished jobs will go back")
        drain.set()

    log.info("serving", **slots)
    run_async(serve(environment.tgrpo_redis_url, environment, slots, drain), on_terminate)
