"""A worker: takes deliveries for one role, runs their handlers under a lease, and reports."""

import asyncio
import os
import socket
import time
import traceback
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import anyio
from redis.asyncio import Redis

from tgrpo.errors import Abandoned, Fault, ServiceError, TgrpoError, first_leaf
from tgrpo.log import log
from tgrpo.queue import roster
from tgrpo.queue.broker import Consumer
from tgrpo.queue.cache import SharedCache
from tgrpo.queue.leases import Leases, patiently
from tgrpo.queue.limits import Limits
from tgrpo.queue.wire import REDIS_DOWN, Delivery, Report, WorkerCard
from tgrpo.schema import Record, Usage
from tgrpo.scrubbing import scrub
from tgrpo.services.calls import Timing, caller

Spec = TypeVar("Spec", bound=Record)


class Job(Generic[Spec]):
    """One delivery, as its handler and the paid calls under it see it."""

    def __init__(self, worker: "Worker[Spec]", delivery: Delivery, timing: Timing, spec: Spec) -> None:
        self.delivery, self.timing, self.spec = delivery, timing, spec
        self.cache, self._worker = worker.cache, worker
        self._usage: dict[str, Usage] = {}
        self.lease = asyncio.create_task(worker.leases.keep(delivery))

    async def admit(self, service: str) -> None:
        worker = self._worker
        await worker.limits.admit(service, self.delivery.run, lambda: not (worker.draining or self.lease.done()))

    async def pause(self, service: str, seconds: float) -> None:
        await self._worker.limits.pause(service, seconds)

    def record(self, service: str, usage: Usage) -> None:
        self._usage[service] = self._usage.get(service, Usage()) + usage

    async def keep(self, progress: Record) -> None:
        """Journals work so far. The job's next delivery, if it has one, carries the latest."""
        await self.report("progress", progress)

    async def report(
        self,
        outcome: Literal["progress", "done", "failed", "returned"],
        body: Record | None = None,
        failure: ServiceError | None = None,
    ) -> None:
        usage, self._usage = self._usage, {}
        report = Report(
            job=self.delivery.job,
            kind=self.delivery.kind,
            receipt=uuid.uuid4().hex[:16],
            outcome=outcome,
            usage=usage,
            fault=failure.fault if failure else None,
            error=scrub(str(failure or "")),
        )
        await self._worker.leases.report(self.delivery, report, body.model_dump_json() if body else "")


@dataclass(frozen=True)
class Service(Generic[Spec]):
    """What a process's workers do with the jobs that they take."""

    handle: Callable[[Job[Spec]], Awaitable[Record]]
    spec: type[Spec]
    capabilities: Mapping[str, Any]  # announced to coordinators
    rate_limits: Mapping[str, float]  # requests a minute, by outside service


class Worker(Generic[Spec]):
    """Serves one role's queue with a number of slots."""

    def __init__(self, redis: Redis, role: str, slots: int, service: Service[Spec]) -> None:
        self.leases, self.limits = Leases(redis, role), Limits(redis, service.rate_limits)
        self.cache = SharedCache(redis)
        self.draining = False
        self._redis, self._role, self._slots = redis, role, slots
        self._id = f"{socket.gethostname()}:{os.getpid()}:{role}:{uuid.uuid4().hex[:4]}"
        self._service = service
        self._free = asyncio.Semaphore(slots)  # jobs outlive the arq worker that took them, if Redis is lost
        self._busy = 0
        self._specs: dict[str, tuple[str, Timing, Spec]] = {}  # by run, with the coordinator's session
        self._quiet_until = 0.0

    async def serve(self, drain: asyncio.Event) -> None:
        """Serves until `drain` is set. Calls in flight then finish, and unfinished jobs go back."""
        consumer = Consumer(self._redis, self._role, self._slots, self._deliver)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(consumer.run)
                tasks.start_soon(self._announce)
                await drain.wait()
                self.draining = True
                tasks.cancel_scope.cancel()
        except BaseException:  # jobs must not outlive a cancelled worker on its caller's event loop
            consumer.abandon()
            with anyio.move_on_after(1, shield=True):
                await consumer.finish()
            raise
        finally:
            with suppress(*REDIS_DOWN), anyio.move_on_after(1, shield=True):
                await roster.withdraw(self._redis, self._id)
        await consumer.finish()

    async def _announce(self) -> None:
        while True:
            card = WorkerCard(
                id=self._id,
                role=self._role,
                slots=self._slots,
                busy=self._busy,
                throttled=+self.limits.waiting,
                capabilities=self._service.capabilities,
            )
            await patiently(lambda: roster.announce(self._redis, card))  # noqa: B023 - awaited here
            await asyncio.sleep(roster.BEAT_SECONDS)

    async def _deliver(self, delivery: Delivery) -> None:
        async with self._free:
            known = self._specs.get(delivery.run)
            if (claimed := await self.leases.claim(delivery, known[0] if known else "")) is None:
                return
            if known is None or claimed[0] != known[0]:
                timing, _, spec = claimed[1].partition(b"\n")
                known = (claimed[0], Timing.model_validate_json(timing), self._service.spec.model_validate_json(spec))
                self._specs = dict(list(self._specs.items())[-31:]) | {delivery.run: known}
            job = Job(self, delivery, *known[1:])
            self._busy += 1
            try:
                await self._run(job)
            finally:
                self._busy -= 1
                job.lease.cancel()

    async def _run(self, job: Job[Spec]) -> None:
        caller.set(job)
        try:
            result = await self._service.handle(job)
        except Exception as raised:
            error = first_leaf(raised)
            if isinstance(error, Abandoned):
                await job.report("returned")
            else:
                await job.report("failed", failure=self._failure(job, error))
        else:
            await job.report("done", result)

    def _failure(self, job: Job[Spec], error: BaseException) -> ServiceError:
        if not isinstance(error, TgrpoError):
            log.error("a job crashed", job=job.delivery.job, trace="".join(traceback.format_exception(error)))
            return ServiceError(Fault.FATAL, f"Worker {self._id} hit {type(error).__name__}: {error}")
        if time.monotonic() >= self._quiet_until:  # an outage fails many jobs at once
            log.warning("a job failed", job=job.delivery.job, cause=str(error))
            self._quiet_until = time.monotonic() + 10
        return error if isinstance(error, ServiceError) else ServiceError(Fault.FATAL, str(error))
