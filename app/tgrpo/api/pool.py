"""Looking at the pool of shared workers."""

import asyncio
from collections.abc import Callable

from tgrpo.core.errors import InputError, Stopped
from tgrpo.core.log import log
from tgrpo.core.settings.environment import Environment
from tgrpo.core.threads import in_thread
from tgrpo.runtime.closing import closing_clients
from tgrpo.runtime.pool import Pool, read_pool
from tgrpo.runtime.queue import broker, roster
from tgrpo.runtime.queue.connections import REDIS_DOWN, patiently
from tgrpo.session.stack import pool_address
from tgrpo.session.workers import reach_workers


async def look_at_pool(environment: Environment, show: Callable[[Pool], None], *, watch: bool = False) -> None:
    """Shows the pool once, or once a second until it is cancelled."""
    if not (url := await in_thread(lambda: pool_address(environment))):
        raise InputError(
            "There is no pool: TGRPO_REDIS_URL is not set, and no docker compose stack is up here. "
            "To see one run, name it: `tgrpo status RUN`. `tgrpo runs` lists them."
        )
    async with closing_clients():
        try:
            await reach_workers(redis := broker.connect(url))
        except Stopped as error:  # no work was under way
            raise InputError(str(error)) from None
        show(await read_pool(redis))
        while watch:
            await asyncio.sleep(roster.BEAT_SECONDS)
            try:
                show(await read_pool(redis))
            except REDIS_DOWN:
                log.warning("Redis cannot be reached, so what is shown is out of date. Waiting for it.")
                await patiently(redis.ping)
