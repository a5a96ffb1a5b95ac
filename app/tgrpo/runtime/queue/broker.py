"""The one module that knows arq. arq only delivers: results, retries and leases are decided elsewhere.

We rely on these internals of arq, and tests/runtime/queue/test_arq.py fails if one of them changes:
- A job is the output of `serialize_job`, with its arguments under "a", stored at `job_key_prefix` + its id.
- A queue is a sorted set of job ids, scored by when they are due in milliseconds. An id stays until its job has ended.
- `Worker._poll_iteration` starts the jobs that are due, and then calls `Worker.heart_beat`.
- `Worker.tasks` holds the running jobs by id, and `Worker.job_counter` counts them.
- `Worker.in_progress_timeout_s` is how long other polls pass over a job that has been taken.
- A worker logs to the logger "arq.worker".
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import orjson
from arq.connections import ArqRedis
from arq.constants import job_key_prefix
from arq.jobs import serialize_job
from arq.worker import Worker, func
from redis.asyncio import Redis
from redis.asyncio.client import Pipeline

from tgrpo.core.log import log
from tgrpo.runtime.closing import close_at_the_end
from tgrpo.runtime.queue.connections import REDIS_DOWN, pool_for, trouble_with
from tgrpo.runtime.queue.wire import KEEP_SECONDS, PREFIX, TRANSIT_SECONDS, Delivery

_FUNCTION = "deliver"
_in_our_worker = ContextVar("in_our_worker", default=False)
# Our workers report for themselves. A program's own use of arq keeps its log.
logging.getLogger("arq.worker").addFilter(lambda _: not _in_our_worker.get())
_BUSY_SECONDS, _IDLE_SECONDS = 0.06, 1.0  # between polls, unless a new delivery wakes the worker first
_PICKUP_SECONDS = 5  # until arq offers a delivery again, if the worker lost Redis while it was taking it
_DELIVERIES_AT_ONCE = 64  # being unpacked; their jobs then wait for slots in the worker


def connect(url: str) -> Redis:
    pool = pool_for(url)
    close_at_the_end(pool.disconnect)
    return ArqRedis(pool)


def queue_name(worker: str) -> str:
    return f"{PREFIX}:queue:{worker}"


def enqueue(pipeline: Pipeline, worker: str, delivery: Delivery) -> None:
    """Writes what arq's `enqueue_job` does, without its three round trips to check an id that is known to be new."""
    now, queue = int(time.time() * 1000) - 1, queue_name(worker)
    job = serialize_job(_FUNCTION, (delivery,), {}, None, now, serializer=orjson.dumps)
    pipeline.set(job_key_prefix + delivery.id, job, ex=TRANSIT_SECONDS)
    # arq holds back a job whose score is ahead of the worker's clock, so scores lie far in the past.
    pipeline.zadd(queue, {delivery.id: now // 2})
    pipeline.xadd(f"{queue}:wake", {"": ""}, maxlen=1, approximate=False)  # so that it need not wait for arq's poll
    for key in (queue, f"{queue}:wake"):
        pipeline.expire(key, TRANSIT_SECONDS)


def _deserialize(raw: bytes) -> dict[str, Any]:
    try:
        job = orjson.loads(raw)
        return dict(job, a=[Delivery(**fields) for fields in job["a"]])
    except Exception as error:  # arq would drop it, and say so only in its own log
        log.error("a delivery cannot be read", cause=f"{type(error).__name__}: {error}")
        raise


class _WakingWorker(Worker):
    """An arq worker that polls at a steady pace while it has jobs, and otherwise sleeps until it is woken."""

    last_wake = b"0"

    async def main(self) -> None:  # arq's own begins with INFO, which a restricted user may not run
        while True:
            await self._poll_iteration()

    async def heart_beat(self) -> None:  # arq calls this after each poll. The roster replaces its health record.
        if self.tasks:
            await asyncio.wait(self.tasks.values(), timeout=_BUSY_SECONDS)
        elif not self.job_counter:  # arq frees a finished job's slot a moment after it forgets the task
            wakes = await self.pool.xread({f"{self.queue_name}:wake": self.last_wake}, block=int(_IDLE_SECONDS * 1000))
            self.last_wake = wakes[0][1][-1][0] if wakes else self.last_wake


class Consumer:
    """An arq worker for one worker's own queue, started afresh whenever Redis is lost."""

    def __init__(self, redis: Redis, role: str, worker: str, deliver: Callable[[Delivery], Awaitable[None]]) -> None:
        self._redis, self._role, self._worker, self._deliver = redis, role, worker, deliver
        self._tasks: set[asyncio.Task[Any]] = set()

    async def run(self) -> None:
        """Takes deliveries until cancelled. Those already taken go on."""
        _in_our_worker.set(True)
        connected = True
        while True:
            try:
                await self._redis.ping()
                if not connected:
                    log.info("Redis is back", role=self._role)
                connected = True
                await self._poll()
            except REDIS_DOWN as error:
                if connected:
                    log.warning("waiting for Redis", role=self._role, cause=trouble_with(error))
                connected = False
                await asyncio.sleep(0.5)

    async def _poll(self) -> None:
        async def deliver(ctx: dict[Any, Any], *args: Any, **_: Any) -> None:
            await self._deliver(*args)

        assert isinstance(self._redis, ArqRedis)
        worker = _WakingWorker(
            [func(deliver, name=_FUNCTION)],
            queue_name=queue_name(self._worker),
            redis_pool=self._redis,
            handle_signals=False,
            max_jobs=_DELIVERIES_AT_ONCE,
            job_timeout=KEEP_SECONDS,
            max_tries=1_000_000,
            retry_jobs=False,
            keep_result=0,
            log_results=False,
            job_serializer=orjson.dumps,
            job_deserializer=_deserialize,
        )
        worker.in_progress_timeout_s = _PICKUP_SECONDS
        try:
            await worker.main()
        finally:
            for task in worker.tasks.values():
                self._tasks.add(task)
                task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        with suppress(asyncio.CancelledError, *REDIS_DOWN):
            task.result()

    def abandon(self) -> None:
        """Cancels the deliveries in hand, after `run` is cancelled."""
        for task in self._tasks:
            task.cancel()

    async def finish(self) -> None:
        """Waits for the deliveries in hand, after `run` is cancelled. Cancelling this cancels them."""
        await asyncio.gather(*self._tasks, return_exceptions=True)
