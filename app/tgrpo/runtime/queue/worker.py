"""A worker: takes the deliveries in its queue, runs their jobs' handlers under a lease, and reports."""

import asyncio
import time
import traceback
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import anyio
import orjson
from cachetools import LRUCache
from redis.asyncio import Redis
from structlog.contextvars import bind_contextvars

from tgrpo.core.errors import Abandoned, Fault, ServiceError, TgrpoError, first_leaf
from tgrpo.core.log import log
from tgrpo.core.open_files import TOO_MANY_FILES, has_too_many_files
from tgrpo.core.schema import SAVED, Record, Usage
from tgrpo.core.scrubbing import scrub
from tgrpo.core.version import __version__
from tgrpo.runtime.calls import CallAttempt, Caller, Timing, caller
from tgrpo.runtime.queue import roster
from tgrpo.runtime.queue.activity import Activity, Watcher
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
from tgrpo.runtime.queue.wire import Delivery, Outcome, Report, RunKeys, WorkerInfo, this_process

Spec = TypeVar("Spec", bound=Record)
_REMEMBERED_RUNS = 32
_PARTING_SECONDS = 2  # that a worker which is leaving waits for its last reports to be journalled


@dataclass(frozen=True)
class _Session(Generic[Spec]):
    """What one coordinator has told its workers."""

    id: str
    run_name: str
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
        self.run_name = session.run_name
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
        if self._worker.watcher:
            self._worker.watcher.call_ended(call)

    async def slow_down(self, call: CallAttempt, retry_after: float) -> float:
        return await self._worker.limits.slow_down(call, retry_after, max(self.timing.retry_wait_seconds, 0.01))

    def record(self, service: str, usage: Usage) -> None:
        self._usage[service] = self._usage[service] + usage if service in self._usage else usage
        self._spend.unreported.add(self._report_spend)
        if self._worker.watcher and not service.startswith(SAVED):
            self._worker.watcher.billed(service, usage)

    async def _report_spend(self) -> None:
        if self._usage:
            await self.report("spent")

    async def keep(self, progress: Record) -> None:
        """Journals work so far. The job's next delivery, if it has one, carries the latest."""
        await self.report("progress", progress)

    async def report(self, outcome: Outcome, body: Record | None = None, **details: Any) -> None:
        usage, self._usage = self._usage, {}
        whose = {"job": self.key, "kind": self.kind, "delivery": self.delivery, "worker": self._worker.id}
        report = Report(**whose, outcome=outcome, usage=usage, **details)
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
    watcher: Watcher | None = None
    is_shared: bool = False  # its log is its own, and not one run's


class Worker(Generic[Spec]):
    """Serves one role with a number of slots. Jobs beyond those wait in the worker, where runs take turns."""

    def __init__(self, redis: Redis, role: str, slots: int, service: Service[Spec]) -> None:
        self.redis, self.cache, self.draining = redis, SharedCache(redis), False
        self.id = f"{this_process()}:{role}:{uuid.uuid4().hex[:4]}"
        self.role, self.slots, self._service = role, slots, service
        self._scripts, self._unpacker, self._semaphore = Scripts(redis), Unpacker(redis), FairSemaphore(slots)
        self.limits = Limits(redis, self._scripts, self.id, service.rate_limits)
        self._deliveries: set[asyncio.Task[None]] = set()  # these outlive the arq worker that took them
        self._sessions = LRUCache[str, _Session[Spec]](_REMEMBERED_RUNS)  # by run
        self.unconfirmed: dict[str, UnconfirmedSpend] = {}  # by run
        self.watcher, self.activity, self._held = service.watcher, Activity(), 0
        self._announced_at = 0.0
        self._quiet_until = 0.0

    @property
    def trouble(self) -> str:
        """Why it takes no jobs just now, or nothing."""
        is_listed = time.monotonic() - self._announced_at < roster.LAPSE_SECONDS
        return "it is draining" if self.draining else "" if is_listed else "it cannot reach Redis"

    async def serve(self, drain: asyncio.Event) -> None:
        """Serves until `drain` is set. Calls in flight then finish, and unfinished jobs go back."""
        consumer = Consumer(self.redis, self.role, self.id, self._accept)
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
                id=self.id,
                role=self.role,
                version=__version__,
                slots=self.slots,
                busy=self._held,
                rate=self.activity.rate(),
                seconds=self.activity.seconds_a_job(),
                done=self.activity.outcomes["done"],
                errors=self.activity.outcomes["failed"],
                last_error=self.activity.last_error,
                rate_limits=self._service.rate_limits,
                throttled=+self.limits.waiting,
                capabilities=self._service.capabilities,
            )
            await patiently(lambda: roster.announce(self.redis, announcement))  # noqa: B023 - awaited here
            self._announced_at = time.monotonic()
            await asyncio.sleep(roster.BEAT_SECONDS)

    async def _withdraw(self) -> None:
        with suppress(*REDIS_DOWN), anyio.move_on_after(1, shield=True):
            await roster.withdraw(self.redis, WorkerInfo, self.id)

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
            cause = scrub(str(self._crash(first_leaf(raised), run=leases.run, delivery=leases.delivery)))
            failure = {"delivery": leases.delivery, "outcome": "failed", "fault": Fault.FATAL, "error": cause}
            for job in list(jobs()):
                await leases.report(Report(job=job, worker=self.id, **failure), "")

    async def _take(self, delivery: Delivery, leases: Leases) -> None:
        session = self._sessions.get(delivery.run)
        name, told = await leases.claim([job for job, _, _ in delivery.jobs], session.id if session else "")
        if not leases.held:
            return
        if session is None or name != session.id:
            run_name, timing, budget, spec = told.split(b"\n", 3)
            account = Account(self._scripts, delivery.run, name, Budget.model_validate_json(budget))
            session = _Session(
                name,
                orjson.loads(run_name),
                Timing.model_validate_json(timing),
                account,
                self._service.spec.model_validate_json(spec),
            )
            if self._service.is_shared:
                log.info("serving a run", run=session.run_name, worker=self.id)
            self._sessions[delivery.run] = session
        if delivery.run not in self.unconfirmed:
            self.unconfirmed[delivery.run] = UnconfirmedSpend(
                self._scripts, delivery.run, self.id, delivery.lease_seconds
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
        if self._service.is_shared:
            bind_contextvars(run=job.run_name, job=job.key)
        started, result, details = self.activity.start(), None, dict[str, Any]()
        outcome: Outcome = "returned"
        try:
            result, outcome = await self._service.handle(job), "done"
        except Exception as raised:
            if isinstance(error := first_leaf(raised), OverBudget):
                outcome, details = "over_budget", {"needed": error.needed}
            elif not isinstance(error, Abandoned):
                failure, outcome = self._failure(job, error), "failed"
                details = {"fault": failure.fault, "error": scrub(str(failure))}
                details["failing_seconds"] = failure.failing_seconds
        finally:
            seconds = self.activity.end(job.kind, outcome, started, details.get("error", ""))
        if self.watcher:
            self.watcher.job_ended(self.role, job.kind, outcome, seconds)
        await job.report(outcome, result, **details)

    def _crash(self, error: BaseException, **place: str) -> ServiceError:
        log.error("a job crashed", **place, trace="".join(traceback.format_exception(error)))
        return ServiceError(Fault.FATAL, f"Worker {self.id} hit {type(error).__name__}: {error}")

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
