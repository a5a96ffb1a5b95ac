"""A worker: takes the deliveries in its queue, runs their jobs' handlers under a lease, and reports."""

import asyncio
import os
import socket
import time
import traceback
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import anyio
from cachetools import LRUCache
from redis.asyncio import Redis

from tgrpo.core.errors import Abandoned, Fault, ServiceError, TgrpoError, first_leaf
from tgrpo.core.log import log
from tgrpo.core.open_files import TOO_MANY_FILES, has_too_many_files
from tgrpo.core.schema import Record, Usage
from tgrpo.core.scrubbing import scrub
from tgrpo.runtime.calls import CallAttempt, Caller, Timing, caller
from tgrpo.runtime.queue import roster
from tgrpo.runtime.queue.broker import Consumer
from tgrpo.runtime.queue.budgets import Account, Budget, OverBudget
from tgrpo.runtime.queue.cache import SharedCache
from tgrpo.runtime.queue.connections import REDIS_DOWN, patiently
from tgrpo.runtime.queue.fair_semaphore import FairSemaphore
from tgrpo.runtime.queue.leases import Leases
from tgrpo.runtime.queue.limits import Limits
from tgrpo.runtime.queue.payloads import Content, Unpacker
from tgrpo.runtime.queue.scripts import Scripts
from tgrpo.runtime.queue.unconfirmed_spend import CHECK_SECONDS, UnconfirmedSpend
from tgrpo.runtime.queue.wire import Delivery, Outcome, Report, RunKeys, WorkerInfo

Spec = TypeVar("Spec", bound=Record)
_REMEMBERED_RUNS = 32
_PARTING_SECONDS = 2  # that a worker which is leaving waits for its last reports to be journalled


@dataclass(frozen=True)
class _Session(Generic[Spec]):
    """What one coordinator has told its workers."""

    id: str
    timing: Timing
    account: Account
    spec: Spec


class Job(Caller, Generic[Spec]):
    """One job, as its handler and the paid calls under it see it."""

    def __init__(
        self, worker: "Worker[Spec]", leases: Leases, session: _Session[Spec], key: str, kind: str, content: Content
    ) -> None:
        self.key, self.kind, (self.request, self.progress) = key, kind, content
        self.run, self.delivery = leases.run, leases.delivery
        self.timing, self.spec, self.cache = session.timing, session.spec, worker.cache
        self.session = session.id  # of the coordinator, which has a new one each time that it starts
        self._worker, self._leases, self._account = worker, leases, session.account
        self._holder = f"{self.delivery} {RunKeys(self.run).lease(key)}"
        self._usage: dict[str, Usage] = {}
        self._spend = worker.unconfirmed[self.run]

    def is_wanted(self) -> bool:
        return bool(self._leases.run_is_alive) and self.key in self._leases.held and not self._worker.draining

    async def is_running(self, run: str) -> bool:
        """Returns whether some run has a live coordinator."""
        return bool(await patiently(lambda: self._worker.redis.exists(RunKeys(run).alive)))

    async def admit(self, call: CallAttempt) -> None:
        if not self.is_wanted():
            raise Abandoned
        await self._account.reserve(call, self._holder, self.is_wanted)
        self._spend.calls.add(call.id)
        if call.endpoint:
            await self._worker.limits.admit(call, self.run, self._holder, self.is_wanted)

    def settle(self, call: CallAttempt) -> None:
        self._spend.calls.discard(call.id)
        self._account.settle(call)
        if call.endpoint:
            self._worker.limits.end(call)

    async def slow_down(self, call: CallAttempt, retry_after: float) -> float:
        return await self._worker.limits.slow_down(call, retry_after, max(self.timing.retry_wait_seconds, 0.01))

    def record(self, service: str, usage: Usage) -> None:
        self._usage[service] = self._usage[service] + usage if service in self._usage else usage
        self._spend.unreported.add(self._report_spend)

    async def _report_spend(self) -> None:
        if self._usage:
            await self.report("spent")

    async def keep(self, progress: Record) -> None:
        """Journals work so far. The job's next delivery, if it has one, carries the latest."""
        await self.report("progress", progress)

    async def report(self, outcome: Outcome, body: Record | None = None, **details: Any) -> None:
        usage, self._usage = self._usage, {}
        report = Report(job=self.key, kind=self.kind, delivery=self.delivery, outcome=outcome, usage=usage, **details)
        self._spend.unreported.discard(self._report_spend)
        self._spend.hold(report, text := body.model_dump_json() if body else "")
        await self._leases.report(report, text)


@dataclass(frozen=True)
class Service(Generic[Spec]):
    """What a process's workers do with the jobs that they take."""

    handle: Callable[[Job[Spec]], Awaitable[Record]]
    spec: type[Spec]
    capabilities: Mapping[str, Any]  # announced to coordinators
    rate_limits: Mapping[str, float]  # requests a minute, by outside service


class Worker(Generic[Spec]):
    """Serves one role with a number of slots. Jobs beyond those wait in the worker, where runs take turns."""

    def __init__(self, redis: Redis, role: str, slots: int, service: Service[Spec]) -> None:
        self.redis, self.cache, self.draining = redis, SharedCache(redis), False
        self._id = f"{socket.gethostname()}:{os.getpid()}:{role}:{uuid.uuid4().hex[:4]}"
        self._role, self._slots, self._service = role, slots, service
        self._scripts, self._unpacker, self._semaphore = Scripts(redis), Unpacker(redis), FairSemaphore(slots)
        self.limits = Limits(redis, self._scripts, self._id, service.rate_limits)
        self._deliveries: set[asyncio.Task[None]] = set()  # these outlive the arq worker that took them
        self._sessions = LRUCache[str, _Session[Spec]](_REMEMBERED_RUNS)  # by run
        self.unconfirmed: dict[str, UnconfirmedSpend] = {}  # by run
        self._held = 0
        self._quiet_until = 0.0

    async def serve(self, drain: asyncio.Event) -> None:
        """Serves until `drain` is set. Calls in flight then finish, and unfinished jobs go back."""
        consumer = Consumer(self.redis, self._role, self._id, self._accept)
        confirming = asyncio.create_task(self._confirm_spend())
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(consumer.run)
                tasks.start_soon(self._announce)
                await drain.wait()
                self.draining = True
                self._semaphore.lift_limit()
                tasks.cancel_scope.cancel()
            await self._withdraw()
            await consumer.finish()
            await asyncio.gather(*self._deliveries, return_exceptions=True)
            with anyio.move_on_after(_PARTING_SECONDS):
                while any(spend.owes for spend in self.unconfirmed.values()):  # noqa: ASYNC110 - the event is in another process
                    await asyncio.sleep(CHECK_SECONDS)
        except BaseException:  # jobs must not outlive a cancelled worker on its caller's event loop
            consumer.abandon()
            for task in self._deliveries:
                task.cancel()
            with anyio.move_on_after(1, shield=True):
                await asyncio.gather(consumer.finish(), *self._deliveries, return_exceptions=True)
            await self._withdraw()
            raise
        finally:
            confirming.cancel()
            self._scripts.close()

    async def _confirm_spend(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            for outcome in await asyncio.gather(
                *(spend.check() for spend in self.unconfirmed.values()), return_exceptions=True
            ):
                if outcome and time.monotonic() >= self._quiet_until:
                    log.error("spend could not be reported", cause=str(outcome))
                    self._quiet_until = time.monotonic() + 10
            if not self._deliveries:
                self.unconfirmed = {run: spend for run, spend in self.unconfirmed.items() if not spend.is_stale}

    async def _announce(self) -> None:
        while True:
            announcement = WorkerInfo(
                id=self._id,
                role=self._role,
                slots=self._slots,
                busy=self._held,
                throttled=+self.limits.waiting,
                capabilities=self._service.capabilities,
            )
            await patiently(lambda: roster.announce(self.redis, announcement))  # noqa: B023 - awaited here
            await asyncio.sleep(roster.BEAT_SECONDS)

    async def _withdraw(self) -> None:
        with suppress(*REDIS_DOWN), anyio.move_on_after(1, shield=True):
            await roster.withdraw(self.redis, self._id)

    async def _accept(self, delivery: Delivery) -> None:
        leases = Leases(self._scripts, delivery)
        async with self._reporting_crashes(leases, lambda: leases.held or [job for job, _, _ in delivery.jobs]):
            await self._take(delivery, leases)

    @asynccontextmanager
    async def _reporting_crashes(self, leases: Leases, jobs: Callable[[], Iterable[str]]) -> AsyncIterator[None]:
        """Reports an error outside any handler as the failure of `jobs`, which would otherwise just seem lost."""
        try:
            yield
        except Exception as raised:
            cause = scrub(str(self._crash(first_leaf(raised), delivery=leases.delivery)))
            failure = {"delivery": leases.delivery, "outcome": "failed", "fault": Fault.FATAL, "error": cause}
            for job in list(jobs()):
                await leases.report(Report(job=job, **failure), "")

    async def _take(self, delivery: Delivery, leases: Leases) -> None:
        session = self._sessions.get(delivery.run)
        name, told = await leases.claim([job for job, _, _ in delivery.jobs], session.id if session else "")
        if not leases.held:
            return
        if session is None or name != session.id:
            timing, budget, spec = told.split(b"\n", 2)
            account = Account(self._scripts, delivery.run, name, Budget.model_validate_json(budget))
            session = _Session(
                name, Timing.model_validate_json(timing), account, self._service.spec.model_validate_json(spec)
            )
            self._sessions[delivery.run] = session
        if delivery.run not in self.unconfirmed:
            self.unconfirmed[delivery.run] = UnconfirmedSpend(
                self._scripts, delivery.run, self._id, delivery.lease_seconds
            )
        self._deliveries.add(task := asyncio.create_task(self._work_through(delivery, leases, session)))
        task.add_done_callback(self._deliveries.discard)

    async def _work_through(self, delivery: Delivery, leases: Leases, session: _Session[Spec]) -> None:
        claimed = [job for job in delivery.jobs if job[0] in leases.held]
        keeping = asyncio.create_task(leases.keep())
        try:
            async with self._reporting_crashes(leases, lambda: leases.held):
                contents = await self._unpacker.unpack(delivery.run, [payload for _, _, payload in claimed])
                async with asyncio.TaskGroup() as tasks:
                    for key, kind, _ in claimed:
                        content = contents.pop(0)  # so that a job's texts are freed when it ends
                        job = Job(self, leases, session, key, kind, content or (None, None))
                        tasks.create_task(self._run_in_a_slot(job) if content else job.report("incomplete"))
        finally:
            keeping.cancel()

    async def _run_in_a_slot(self, job: Job[Spec]) -> None:
        self._held += 1
        try:
            async with self._semaphore.acquire(job.run):
                await (self._run(job) if job.is_wanted() else job.report("returned"))
        finally:
            self._held -= 1

    async def _run(self, job: Job[Spec]) -> None:
        caller.set(job)
        try:
            result = await self._service.handle(job)
        except Exception as raised:
            error = first_leaf(raised)
            if isinstance(error, Abandoned):
                await job.report("returned")
            elif isinstance(error, OverBudget):
                await job.report("over_budget", needed=error.needed)
            else:
                failure = self._failure(job, error)
                cause = scrub(str(failure))
                await job.report("failed", fault=failure.fault, error=cause, failing_seconds=failure.failing_seconds)
        else:
            await job.report("done", result)

    def _crash(self, error: BaseException, **place: str) -> ServiceError:
        log.error("a job crashed", **place, trace="".join(traceback.format_exception(error)))
        return ServiceError(Fault.FATAL, f"Worker {self._id} hit {type(error).__name__}: {error}")

    def _failure(self, job: Job[Spec], error: BaseException) -> ServiceError:
        if has_too_many_files(error):
            error = ServiceError(Fault.TRANSIENT, TOO_MANY_FILES)
        if not isinstance(error, TgrpoError):
            return self._crash(error, job=job.key)
        is_expected = (
            isinstance(error, ServiceError) and error.fault is Fault.MISCONFIGURED
        )  # the coordinator's to tell
        if time.monotonic() >= self._quiet_until and not is_expected:  # an outage fails many jobs at once
            log.warning("a job failed", job=job.key, cause=str(error))
            self._quiet_until = time.monotonic() + 10
        return error if isinstance(error, ServiceError) else ServiceError(Fault.FATAL, str(error))
