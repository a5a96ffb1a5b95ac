"""The one module that knows arq. arq only delivers: results, retries and leases are decided elsewhere."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import orjson
import structlog
from arq.connections import ArqRedis
from arq.constants import job_key_prefix
from arq.jobs import serialize_job
from arq.worker import Worker, func
from redis.asyncio import Redis
from redis.asyncio.client import Pipeline

from tgrpo.jobs.kinds import Role
from tgrpo.queue.connections import pool_for
from tgrpo.queue.wire import KEEP_SECONDS, PREFIX, REDIS_DOWN, Delivery

log = structlog.get_logger()
logging.getLogger("arq").setLevel(logging.ERROR)
_FUNCTION = "deliver"
_POLL_SECONDS, _DOZE_SECONDS = 0.06, 0.15
_PICKUP_SECONDS = 5  # how long a delivery stays with a worker that took it from arq and died before claiming it


def connect(url: str) -> Redis:
    return ArqRedis(pool_for(url))


def queue_name(role: Role) -> str:
    return f"{PREFIX}:queue:{role}"


def enqueue(pipeline: Pipeline, role: Role, delivery: Delivery) -> None:
    """What `enqueue_job` writes, without its three round trips to check an id that is known to be new."""
    now = int(time.time() * 1000) - 1
    job = serialize_job(_FUNCTION, (delivery,), {}, None, now, serializer=orjson.dumps)
    pipeline.set(job_key_prefix + delivery.id, job, ex=KEEP_SECONDS)
    # arq holds back a job whose score is ahead of the worker's clock, so scores lie far in the past.
    pipeline.zadd(queue_name(role), {delivery.id: now // 2})


def dequeue(pipeline: Pipeline, role: Role, delivery_id: str) -> None:
    pipeline.zrem(queue_name(role), delivery_id)
    pipeline.delete(job_key_prefix + delivery_id)


def _deserialize(raw: bytes) -> dict[str, Any]:
    job = orjson.loads(raw)
    return dict(job, a=[Delivery(**fields) for fields in job["a"]])


class _DozingWorker(Worker):
    """Polls less often while no job has come for a minute."""

    awake_until = 0.0

    async def heart_beat(self) -> None:  # arq calls this after each poll. The roster replaces its health record.
        if self.tasks:
            self.awake_until = time.monotonic() + 60
        elif time.monotonic() > self.awake_until:
            await asyncio.sleep(_DOZE_SECONDS)


class Consumer:
    """An arq worker for one role, started afresh whenever Redis is lost."""

    def __init__(self, redis: Redis, role: Role, slots: int, deliver: Callable[[Delivery], Awaitable[None]]) -> None:
        self._redis, self._role, self._slots, self._deliver = redis, role, slots, deliver
        self._tasks: set[asyncio.Task[Any]] = set()

    async def run(self) -> None:
        """Takes deliveries until cancelled. Those already taken go on."""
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
                    log.warning("waiting for Redis", role=self._role, cause=str(error))
                connected = False
                await asyncio.sleep(0.5)

    async def _poll(self) -> None:
        async def deliver(ctx: dict[Any, Any], *args: Any, **_: Any) -> None:
            await self._deliver(*args)

        assert isinstance(self._redis, ArqRedis)
        worker = _DozingWorker(
            [func(deliver, name=_FUNCTION)],
            queue_name=queue_name(self._role),
            redis_pool=self._redis,
            handle_signals=False,
            max_jobs=self._slots,
            queue_read_limit=self._slots + 16,  # a claimed job leaves the queue, so running jobs never crowd this
            poll_delay=_POLL_SECONDS,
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

    async def finish(self) -> None:
        """After `run` is cancelled: waits for the deliveries in hand. Cancelling this cancels them."""
        await asyncio.gather(*self._tasks, return_exceptions=True)
