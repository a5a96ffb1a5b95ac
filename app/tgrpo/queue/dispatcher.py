"""The coordinator's side of the queue: sends each job until it has a result, and hands every report to a ledger.

A job may run twice: the first success counts, and every attempt counts as spend.
"""

import asyncio
import itertools
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

import anyio
import orjson

from tgrpo.errors import Stopped, first_leaf
from tgrpo.log import log
from tgrpo.queue import roster
from tgrpo.queue.mailbox import Mailbox, Sent
from tgrpo.queue.pending import Pending
from tgrpo.queue.wire import REDIS_DOWN, Delivery, Letter, WorkerCard
from tgrpo.schema import Record
from tgrpo.text import duration

T = TypeVar("T")

_DRAIN_SECONDS, _HASTY_DRAIN_SECONDS = 120, 2


class Ledger(Protocol):
    """Where a dispatcher keeps what workers report."""

    def post(self, letters: Sequence[Letter]) -> None:
        """Stores reports durably. They leave Redis only afterwards."""

    def progress(self, job: str) -> bytes | None:
        """Returns the latest progress of an unfinished job."""

    def check_budget(self, kind: str) -> None:
        """Raises `Stopped` if a job of this kind would cost more than may be spent."""


class Dispatcher:
    """Keeps track of the jobs that one coordinator is waiting for."""

    def __init__(self, mailbox: Mailbox, ledger: Ledger) -> None:
        self.pending: dict[str, Pending] = {}
        self.workers: list[WorkerCard] = []
        self._mailbox, self._ledger, self._settings = mailbox, ledger, mailbox.timing
        self._futures: dict[str, asyncio.Future[bytes]] = {}
        self._due: list[Pending] = []
        self._dropped: list[Sent] = []
        self._wake = asyncio.Event()
        self._quiet_until = 0.0
        self._waiting_since: dict[str, float] = {}
        self._ids = (f"{prefix}-{number:09}" for prefix in [uuid.uuid4().hex[:12]] for number in itertools.count())

    async def compute(self, job: str, kind: str, role: str, request: Record) -> bytes:
        """Has a worker of `role` run the job, and returns its result as JSON. Equal jobs in flight go out once."""
        if job not in self.pending:
            self.pending[job] = Pending(job, kind, role, request.model_dump_json())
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
                if not future.done() or future.exception():
                    self._dropped.append(Sent(job, pending.role, pending.delivery))

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work`, which makes calls. However it ends, calls in flight get a chance to be journalled."""
        patience = _DRAIN_SECONDS
        try:
            await self._with_redis(self._mailbox.stay_alive)
            while await self._with_redis(lambda: self._receive(0)):  # what came while no coordinator was there
                pass
            async with anyio.create_task_group() as tasks:
                for chore in (self._dispatch, lambda: self._receive(0.5), self._watch):
                    tasks.start_soon(self._forever, chore)
                result = await work()
                tasks.cancel_scope.cancel()
        except asyncio.CancelledError:
            patience = _HASTY_DRAIN_SECONDS
            raise
        except ExceptionGroup as group:
            raise first_leaf(group) from None
        finally:
            with suppress(Stopped, *REDIS_DOWN), anyio.move_on_after(patience, shield=True):
                await self._drain()
        return result

    async def _drain(self) -> None:
        await self._mailbox.close(self._dropped)
        started, told = time.monotonic(), False
        while running := (await self._mailbox.locate(self._dropped)).count("running"):
            if not told and time.monotonic() - started > 1:
                log.info("stopping: waiting for calls in flight, so that they are kept", jobs=running)
                told = True
            await self._receive(0.1)
        await self._receive(0)

    async def _forever(self, chore: Callable[[], Awaitable[object]]) -> None:
        while True:
            await self._with_redis(chore)

    async def _with_redis(self, chore: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await chore()
            except REDIS_DOWN as error:
                self._wait_for("Redis", f"Redis cannot be reached ({error}). Check TGRPO_REDIS_URL.")
                await asyncio.sleep(0.25)

    def _wait_for(self, what: str, complaint: str) -> None:
        if what not in self._waiting_since:
            log.warning(complaint)
        since = self._waiting_since.setdefault(what, time.monotonic())
        if time.monotonic() - since > max(self._settings.patience_seconds, self._settings.lease_seconds):
            raise Stopped(f"{complaint} Gave up after {duration(time.monotonic() - since)}.")

    def _send(self, pending: Pending) -> None:
        pending.state = "due"
        self._due.append(pending)
        self._wake.set()

    async def _dispatch(self) -> None:
        await self._wake.wait()
        self._wake.clear()
        self._check_budget()
        due, self._due = self._due, []
        deliveries = [(p.role, self._delivery(p)) for p in due if self.pending.get(p.job) is p and p.state == "due"]
        if deliveries:  # if this fails, `_watch` finds them missing
            await self._mailbox.send(deliveries)

    def _delivery(self, pending: Pending) -> Delivery:
        pending.state, pending.delivery, pending.missing_since = "queued", next(self._ids), None
        progress = self._ledger.progress(pending.job)
        return Delivery(
            id=pending.delivery,
            run=self._mailbox.run,
            job=pending.job,
            kind=pending.kind,
            lease_seconds=self._settings.lease_seconds,
            request=orjson.Fragment(pending.request),
            progress=progress and orjson.Fragment(progress),
        )

    def _check_budget(self) -> None:
        for kind in {self.pending[job].kind for job, future in self._futures.items() if not future.done()}:
            self._ledger.check_budget(kind)

    async def _receive(self, wait_seconds: float) -> Sequence[Letter]:
        if letters := await self._mailbox.collect(wait_seconds):
            self._ledger.post(letters)
            try:
                await self._mailbox.acknowledge(letters)
            finally:
                for letter in letters:
                    self._settle(letter)
                self._wake.set()
        return letters

    def _settle(self, letter: Letter) -> None:
        report = letter.report
        pending, future = self.pending.get(report.job), self._futures.get(report.job)
        if pending is None or future is None or future.done():
            return
        if report.outcome == "done":
            future.set_result(letter.body)
        elif report.outcome == "progress":
            pending.progressed()
        elif report.outcome == "returned":
            self._send(pending)
        else:
            try:
                pending.failed(report.fault, report.error, time.monotonic(), self._settings)
            except Stopped as stop:
                future.set_exception(stop)
            else:
                if time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + 10
                    log.warning("parked a job, to try it again", job=report.job, cause=report.error)

    async def _watch(self) -> None:
        """Sends again what was lost with a worker or with Redis, and what has been parked for long enough."""
        await asyncio.sleep(self._settings.lease_seconds / 8)
        await self._mailbox.stay_alive()
        self._waiting_since.pop("Redis", None)
        if dropped := self._dropped[:]:
            await self._mailbox.recall(dropped)
            del self._dropped[: len(dropped)]
        out = [(p, p.delivery) for p in self.pending.values() if p.state in ("queued", "running")]
        places = await self._mailbox.locate([Sent(p.job, p.role, delivery) for p, delivery in out])
        now = time.monotonic()
        for (pending, delivery), place in zip(out, places, strict=True):
            if pending.delivery == delivery and pending.state in ("queued", "running"):
                pending.seen(place, now, self._settings)
        for pending in self.pending.values():
            if pending.state == "due" or (pending.state == "parked" and pending.retry_at <= now):
                self._send(pending)

        self.workers = await roster.live_workers(self._mailbox.redis)
        unserved = {p.role for p in self.pending.values() if p.state == "queued"} - {w.role for w in self.workers}
        self._waiting_since = {what: since for what, since in self._waiting_since.items() if what in unserved}
        for role in sorted(unserved):
            self._wait_for(role, f"No worker serves the {role} queue. Start one with `tgrpo worker {role}`.")
