"""`tgrpo worker`"""

import asyncio
from typing import Annotated, Literal

import typer

from tgrpo.cli.lifecycle import run_async, start


def worker(
    role: Annotated[Literal["rollout", "judge", "score", "trainer", "all"], typer.Argument(help="The queue to serve.")],
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Jobs at a time.", show_default="rollout 128, judge 32")
    ] = None,
) -> None:
    """Serve jobs from the Redis at TGRPO_REDIS_URL. SIGTERM lets calls in flight finish first."""
    from tgrpo.core.log import log
    from tgrpo.session.workers import serve_jobs

    environment, drain = start().environment, asyncio.Event()

    def on_terminate() -> None:
        log.info("draining: calls in flight will finish, and unfinished jobs will go back")
        drain.set()

    run_async(serve_jobs(environment, role, concurrency, drain), on_terminate)
