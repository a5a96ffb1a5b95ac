"""The coordinator's side of the queue: sends each job until it has a result, and hands every report to a ledger.

A job may run twice: the first success counts, and every attempt counts as spend.
"""

import asyncio
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

import anyio
from redis.exceptions import OutOfMemoryError

from tgrpo.core.errors import Fault, Stopped, Unwritable, first_leaf
from tgrpo.core.log import log
from tgrpo.core.schema import Record, Usage
from tgrpo.core.text import duration
from tgrpo.core.version import __version__
from tgrpo.runtime.queue import roster
from tgrpo.runtime.queue.arrivals import Arrivals
from tgrpo.runtime.queue.budgets import OverBudget
from tgrpo.runtime.queue.channel import Packed, RunChannel
from tgrpo.runtime.queue.connections import REDIS_DOWN, trouble_with
from tgrpo.runtime.queue.failures import after_failure
from tgrpo.runtime.queue.payloads import Payload
from tgrpo.runtime.queue.pending import Pending, Route
from tgrpo.runtime.queue.routing import Router
from tgrpo.runtime.queue.standings import Standings
from tgrpo.runtime.queue.wire import Backlog, InboxEntry, Report, RunInfo, WorkerInfo, is_in_this_process, this_process

T = TypeVar("T")

_DRAIN_SECONDS, _HASTY_DRAIN_SECONDS = 120, 2
_COUNTED_AS = {"due": "unsent", "parked": "parked"} | dict.fromkeys(("sending", "queued", "running", "back"), "sent")
_EVICTED = "Redis keeps losing this job's texts. Raise its maxmemory, or set its maxmemory-policy to noeviction."


class Ledger(Protocol):
    """Where a dispatcher keeps what workers report, and what it asks about a job."""

    @property
    def spend(self) -> Mapping[str, Usage]: ...

    def post(self, entries: Sequence[InboxEntry]) -> None:
        """Stores reports durably. They leave Redis only afterwards."""

    def progress(self, job: str) -> bytes | None:
        """Returns the latest progress of an unfinished job."""

    def check_budget(self, kind: str) -> None:
        """Raises `OverBudget` if jobs of this kind cost something, and nothing is left."""

    def lacks(self, route: Route, worker: WorkerInfo) -> Sequence[str]:
        """Returns why a worker cannot serve a route's jobs."""


class Dispatcher:
    """Keeps track of the jobs that one coordinator is waiting for."""

    def __init__(self, channel: RunChannel, ledger: Ledger) -> None:
        self.pending: dict[str, Pending] = {}
        self.standings, self._arrivals = Standings(channel.timing), Arrivals()
        self.router = Router(ledger.lacks, self.standings)
        self.progress = ""  # for whoever looks at the pool
        self._channel, self._ledger, self._settings = channel, ledger, channel.timing
        self._futures: dict[str, asyncio.Future[bytes]] = {}
        self._out: dict[Pending, Payload] = {}
        self._dropped: list[Pending] = []  # while they were out
        self._wake, self._numbers = asyncio.Event(), itertools.count()
        self._quiet_until = 0.0
        self._problems: dict[str, float] = {}  # since when, by problem

    async def compute(self, job: str, route: Route, request: Record) -> bytes:
        """Has a worker run the job, and returns its result as JSON. Equal jobs in flight go out once."""
        if job not in self.pending:
            self.pending[job] = Pending(next(self._numbers), job, route, request)
            self._futures[job] = asyncio.get_running_loop().create_future()
            self._send(self.pending[job])
        pending, future = self.pending[job], self._futures[job]
        pending.waiters += 1
        try:
            return await asyncio.shield(future)
        finally:
            pending.waiters -= 1
            if not pending.waiters:
                del self.pending[job], self._futures[job]
                if pending in self._out:
                    self._dropped.append(pending)
                if future.done():
                    future.exception()  # a waiter that was cancelled has not seen it
                self._take_back(pending)

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work`, which makes calls. However it ends, calls in flight get a chance to be journalled."""
        patience = _DRAIN_SECONDS
        try:
            while await self._with_redis(lambda: self._receive(0)):  # what came while no coordinator was there
                pass
            await self._with_redis(self._check_in)
            async with anyio.create_task_group() as tasks:
                for step in (self._dispatch, lambda: self._receive(0.5), self._watch):
                    tasks.start_soon(self._forever, step)
                result = await work()
                tasks.cancel_scope.cancel()
        except asyncio.CancelledError:
            patience = _HASTY_DRAIN_SECONDS
            raise
        except ExceptionGroup as group:
            if isinstance(error := first_leaf(group), Unwritable | OSError):
                patience = _HASTY_DRAIN_SECONDS
            raise error from None
        finally:
            with suppress(Stopped, *REDIS_DOWN), anyio.move_on_after(patience, shield=True):
                await self._drain()
        return result

    async def _drain(self) -> None:
        """Waits until all spend is journalled. A Redis that is restarting gets a lease's time to come back."""
        last_reached = time.monotonic()
        while True:
            try:
                await self._channel.close()
                async for _ in self._calls_in_flight():
                    last_reached = time.monotonic()
                return await self._channel.forget_budget()
            except REDIS_DOWN:
                if time.monotonic() - last_reached > self._settings.lease_seconds:
                    raise
                await asyncio.sleep(0.25)

    async def _calls_in_flight(self) -> AsyncIterator[None]:
        """Journals reports, and yields for as long as more may come."""
        started, told = time.monotonic(), False
        while True:
            running = (await self._channel.locate(list(filter(self._may_pay, (*self._dropped, *self._out))))).count(
                "running"
            )
            while await self._receive(0, is_stopping=True):
                pass
            await self._sync_budget(is_stopping=True)
            if not running and not self._channel.recount.is_on:
                return
            if not told and time.monotonic() - started > 1:
                log.info("stopping: waiting for calls in flight, so that they are kept", jobs=running)
                told = True
            yield
            await self._receive(0.1, is_stopping=True)

    def _may_pay(self, pending: Pending) -> bool:
        """A shared worker that has only ever failed is not waited for. What it reports later stays in Redis."""
        kind, worker = pending.route.kind, pending.last_worker
        is_hopeless = self.standings.is_failing(kind, worker) and not self.standings.has_served(kind, worker)
        return is_in_this_process(worker) or not is_hopeless

    async def _sync_budget(self, *, is_stopping: bool = False) -> None:
        holders = {pending.worker for pending in self._out}
        await self._channel.sync_budget(holders, lambda: self._ledger.spend, is_stopping=is_stopping)

    async def _forever(self, step: Callable[[], Awaitable[object]]) -> None:
        while True:
            await self._with_redis(step)

    async def _with_redis(self, step: Callable[[], Awaitable[T]]) -> T:
        since = None
        while True:
            try:
                return await step()
            except REDIS_DOWN as error:
                if since is None and time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + 10
                    log.warning(trouble_with(error))
                waited = self._stop_if_out_of_patience(trouble_with(error), since := since or time.monotonic())
                await asyncio.sleep(min(max(waited / 2, 0.25), 5) if isinstance(error, OutOfMemoryError) else 0.25)

    def _stop_if_out_of_patience(self, problem: str, since: float) -> float:
        waited = time.monotonic() - since
        if waited > max(self._settings.patience_seconds, self._settings.lease_seconds):
            raise Stopped(f"{problem} Gave up after {duration(waited)}.")
        return waited

    def _take_back(self, pending: Pending, *, was_lost: bool = False) -> None:
        """Frees what a job holds in its worker and in Redis."""
        pending.state = "back"
        self.router.release(pending)
        if payload := self._out.pop(pending, None):
            self._channel.packer.release(payload, was_lost=was_lost)
            self._wake.set()

    def _send(self, pending: Pending, *, was_lost: bool = False) -> None:
        self._take_back(pending, was_lost=was_lost)
        self.router.add(pending)
        self._wake.set()

    async def _dispatch(self) -> None:
        await self._wake.wait()
        self._wake.clear()
        for route in self.router.waiting():
            self._ledger.check_budget(route.kind)
        bundles = {worker: list(map(self._packed, jobs)) for worker, jobs in self.router.assign().items()}
        sending = [pending for bundle in bundles.values() for pending, _ in bundle]
        try:
            await (self._channel.send(bundles) if bundles else self._channel.packer.sweep())
        except REDIS_DOWN:
            for pending in (each for each in sending if each.state == "sending"):
                self._send(pending, was_lost=True)
            self._channel.packer.shrink(0)  # a full Redis needs the room for workers' reports
            await self._channel.packer.sweep()
            raise
        for pending in (each for each in sending if each.state == "sending"):
            pending.state, pending.missing_since = "queued", None

    def _packed(self, pending: Pending) -> Packed:
        payload = self._out[pending] = self._channel.packer.pack(pending.request, self._ledger.progress(pending.job))
        return pending, payload

    async def _receive(self, wait_seconds: float, *, is_stopping: bool = False) -> Sequence[InboxEntry]:
        if entries := await self._channel.collect(wait_seconds):
            self._ledger.post(entries)
            try:
                await self._channel.acknowledge(entries)
            finally:
                for entry in () if is_stopping else entries:
                    self._settle(entry)
        return entries

    def _settle(self, entry: InboxEntry) -> None:
        report = entry.report
        pending, future = self.pending.get(report.job), self._futures.get(report.job)
        if pending is None or future is None or future.done() or report.outcome == "spent":
            return
        if report.delivery in pending.revoked:
            if report.outcome in ("done", "progress"):
                self.standings.heard_late(pending, report.delivery, time.monotonic())
            if report.outcome != "done":
                return
        if report.outcome == "progress":
            self.standings.heard(pending, report.worker, time.monotonic())
            pending.progressed()
        elif report.outcome == "done":
            if report.delivery == pending.delivery:
                self.standings.succeeded(pending, report.worker, time.monotonic())
            self._take_back(pending)
            future.set_result(entry.body)
        elif report.outcome == "over_budget" and report.delivery == pending.delivery:  # not an earlier coordinator's
            self._take_back(pending)
            raise OverBudget(report.needed)
        elif report.outcome == "failed":
            self._park(pending, report, future)
        elif report.outcome == "incomplete" and pending.arrived_incomplete():
            self._take_back(pending, was_lost=True)
            self._park(pending, report.model_copy(update={"fault": Fault.TRANSIENT, "error": _EVICTED}), future)
        else:
            self._send(pending, was_lost=report.outcome == "incomplete")

    def _park(self, pending: Pending, report: Report, future: asyncio.Future[bytes]) -> None:
        self._take_back(pending)
        try:
            now = time.monotonic()
            after_failure(pending, report, self.router.able(pending.route), self.standings, self._settings, now)
        except Stopped as stop:
            return future.set_exception(stop)
        if pending.retry_at <= now:
            self._send(pending)
        elif now >= self._quiet_until:
            self._quiet_until = now + 10
            whose = {} if is_in_this_process(report.worker) else {"worker": report.worker}
            log.warning("parked a job, to try it again", job=report.job, **whose, cause=report.error)
        return None

    def backlogs(self) -> dict[str, Backlog]:
        """Returns the unfinished jobs by kind."""
        counts = defaultdict[tuple[str, str], Counter[str]](Counter)
        for job in self.pending.values():
            counts[job.route.kind, job.route.role][_COUNTED_AS[job.state]] += 1
        return {kind: Backlog(role=role, **count) for (kind, role), count in counts.items()}

    async def _check_in(self) -> None:
        await self._sync_budget()  # first, since it takes a lapsed sign of life for a loss
        await self._channel.stay_alive()
        self.router.meet(workers := await roster.live(self._channel.redis, WorkerInfo))
        self._arrivals.note(workers, time.monotonic())
        self._wake.set()
        who = {"id": self._channel.run, "name": self._channel.name, "process": this_process(), "version": __version__}
        info = RunInfo(**who, progress=self.progress, jobs=self.backlogs(), set_aside=self.standings.causes())
        await roster.announce(self._channel.redis, info)

    def _revoke_from_the_silent(self, now: float) -> None:
        """A job that holds state in its worker is left there, since it may rightly take far longer than the last."""
        out = defaultdict[Route, list[Pending]](list)
        for pending in self._out:
            if pending.state in ("queued", "running") and not pending.route.is_sticky:
                out[pending.route].append(pending)
        throttled = [worker.id for worker in self.router.workers if worker.is_all_throttled]
        for route, jobs in out.items():
            for worker in throttled:
                self.standings.excuse(route.kind, worker, now)
            for pending in self.standings.find_silent(route.kind, jobs, self.router.able(route), now):
                pending.failed_at.add(pending.worker)
                pending.revoked[pending.delivery] = pending.worker, pending.heard_at
                self._send(pending)

    async def _watch(self) -> None:
        """Sends again what was lost with a worker or with Redis, and what has been parked for long enough."""
        await asyncio.sleep(min(self._settings.lease_seconds / 8, roster.BEAT_SECONDS))
        await self._check_in()
        dropped, self._dropped = self._dropped, []
        if unwanted := [pending.job for pending in dropped if pending.job not in self.pending]:
            await self._channel.recall(unwanted)

        out = {pending: pending.delivery for pending in self._out if pending.state != "sending"}
        places, now = await self._channel.locate(list(out)), time.monotonic()
        live = {worker.id for worker in self.router.workers}
        for (pending, delivery), place in zip(out.items(), places, strict=True):
            if pending.delivery == delivery and pending.state in ("queued", "running"):
                is_stranded = place == "queued" and pending.worker not in live
                if is_stranded or pending.is_lost(place, now, self._settings):
                    self._send(pending, was_lost=not is_stranded)
        self._revoke_from_the_silent(now)
        for pending in [each for each in self.pending.values() if each.state == "parked" and each.retry_at <= now]:
            self._send(pending)

        for problem in (problems := self.router.problems()) - self._problems.keys():
            log.warning(problem)
        self._problems = {problem: self._problems.get(problem, now) for problem in sorted(problems)}
        for problem, since in self._problems.items():
            self._stop_if_out_of_patience(problem, since)
