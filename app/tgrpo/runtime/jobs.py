"""Jobs as remembered function calls.

`await jobs.call(...)` returns the journalled result, or has a worker compute it. So continuing a run is running the
same code again.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from statistics import fmean
from typing import Protocol, TypeVar

from redis.asyncio import Redis

from tgrpo.core.errors import Stopped
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.requirements import Capabilities, lacks
from tgrpo.core.version import __version__
from tgrpo.runtime.budget import budget_of, is_used_up, shortfall_of
from tgrpo.runtime.journal import Journal, Posting, scope_of
from tgrpo.runtime.keys import KeyBasis, job_key, settings_for
from tgrpo.runtime.kinds import AnyKind, JobKind, Request, Result
from tgrpo.runtime.queue.budgets import OverBudget
from tgrpo.runtime.queue.channel import RunChannel
from tgrpo.runtime.queue.dispatcher import Dispatcher
from tgrpo.runtime.queue.pending import Route
from tgrpo.runtime.queue.wire import InboxEntry, WorkerInfo
from tgrpo.runtime.spec import RunSpec
from tgrpo.runtime.spend import is_unpriced

T = TypeVar("T")
_noted: ContextVar[set[str] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_jobs() -> Iterator[set[str]]:
    """Yields the keys of the jobs whose results the enclosed work has asked for."""
    token = _noted.set(keys := set[str]())
    try:
        yield keys
    finally:
        _noted.reset(token)


class Calls(Protocol):
    """Whatever gives jobs' results: the queue, or what an earlier command stored."""

    @property
    def spec(self) -> RunSpec: ...

    @property
    def config(self) -> Config: ...

    async def call(self, kind: JobKind[Request, Result], place: str, request: Request) -> Result: ...


class Remembered:
    """The results that a journal holds for one spec's settings."""

    def __init__(self, journal: Journal, spec: RunSpec) -> None:
        self.journal, self.spec, self.config = journal, spec, spec.config
        basis = KeyBasis.model_validate(journal.fact("key_basis") or {})
        self._settings_for = cache(partial(settings_for, spec=spec, basis=basis))

    def key(self, kind: JobKind[Request, Result], place: str, request: Request) -> str:
        return job_key(kind, place, request, self._settings_for(kind))


class Recalling:
    """Takes a job's result from an earlier command's journal, which it only reads, and else from `otherwise`."""

    def __init__(self, earlier: Remembered, otherwise: Calls) -> None:
        self.spec, self.config = otherwise.spec, otherwise.config
        self._earlier, self._otherwise = earlier, otherwise
        self.recalled: set[str] = set()  # keys

    async def call(self, kind: JobKind[Request, Result], place: str, request: Request) -> Result:
        if kind.is_remembered:
            key = self._earlier.key(kind, place, request)
            if (result := self._earlier.journal.result(key, kind.result)) is not None:
                self.recalled.add(key)
                return result
        return await self._otherwise.call(kind, place, request)


class Jobs(Remembered):
    """One command's jobs: it looks each up in the journal, and sends what is missing to the queue."""

    def __init__(
        self, redis: Redis, run: str, journal: Journal, spec: RunSpec, spend: dict[str, Usage], name: str = ""
    ) -> None:
        """`spend` is what already counts against the budget. It is updated in place.

        `name` is what the pool's status and workers' logs call the run.
        """
        super().__init__(journal, spec)
        self.spend, self._budget = spend, budget_of(spec.config)
        channel = RunChannel(redis, run, name or run, spec.with_absolute_paths(), spec.timing, self._budget)
        self.dispatcher = Dispatcher(channel, self)
        self._has_advanced = False
        self._kinds: dict[str, AnyKind] = {}
        self.done: Counter[tuple[str, str]] = Counter()  # a training run's, by scope and kind
        self.tool_results: dict[str, str] = {}  # the kind of each job that may have called tools, by its key
        self._spent_before = dict(spend)

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work`, which makes calls."""
        try:
            return await self.dispatcher.run(work)
        except OverBudget as error:  # by now the calls that were in flight have been counted
            amounts = self.spend, error.needed, self._spent_before
            raise shortfall_of(self._budget, *amounts, has_advanced=self._has_advanced).for_a_run() from None

    async def call(self, kind: JobKind[Request, Result], place: str, request: Request, worker: str = "") -> Result:
        """Returns a job's result. `place` is where it stands in the run, such as "step-3/question-0".

        If `worker` is given, no other may serve it.
        """
        key = self.key(kind, place, request)
        if (noted := _noted.get()) is not None:
            noted.add(key)
        if "tools" in kind.needs or kind.reads_pages:
            self.tool_results[key] = kind.name
        if not kind.is_remembered or (result := self.journal.result(key, kind.result)) is None:
            self._kinds[kind.name] = kind
            route = route_of(kind, worker)
            result = kind.result.model_validate_json(await self.dispatcher.compute(key, route, request))
        if self.spec.folder:
            self.done[scope_of(key), kind.name] += 1
        return result

    def waiting(self, kind: AnyKind) -> list[str]:
        """Returns the keys of the jobs of one kind that have no result yet."""
        return [pending.job for pending in self.dispatcher.pending.values() if pending.route.kind == kind.name]

    def post(self, entries: Sequence[InboxEntry]) -> None:
        """Journals what workers report."""
        forgotten = {name for name, kind in self._kinds.items() if not kind.is_remembered}
        postings = [
            Posting(
                entry.report.job,
                entry.report.kind,
                entry.report.receipt,
                entry.report.usage,
                result=entry.body if entry.report.outcome == "done" and entry.report.kind not in forgotten else None,
                progress=entry.body if entry.report.outcome == "progress" else None,
            )
            for entry in entries
        ]
        self._has_advanced |= any(posting.result or posting.progress for posting in postings)
        for service, usage in self.journal.post(postings).items():
            self.spend[service] = self.spend.get(service, Usage()) + usage

    def progress(self, job: str) -> bytes | None:
        return self.journal.progress(job)

    def check_budget(self, kind: str) -> None:
        if self._kinds[kind].is_free:
            return
        if is_used_up(self._budget, self.spend):
            raise OverBudget({})
        for service in self.spend.keys() - self._budget.prices.keys() if self.config.budget.max_cost else ():
            if is_unpriced(service, self.config) and self.spend[service] != self._spent_before.get(service):
                raise Stopped(
                    f"budget.max_cost cannot hold: a plugin records calls as {service}, which has no price. Have it "
                    "record them as judge, search or tools, or add --set budget.max_cost=none."
                )

    def lacks(self, route: Route, worker: WorkerInfo) -> list[str]:
        return worker_lacks(worker, self.spec, self._kinds[route.kind])

    def seconds_for(self, counts: Mapping[str, float]) -> float:
        """Returns how long so many jobs of each kind would keep the busiest role's workers, at their present speed."""
        router, seconds = self.dispatcher.router, defaultdict[str, float](float)
        for kind in (kind for kind in self._kinds.values() if counts.get(kind.name)):
            serving = set(router.able(route_of(kind))) - router.standings.causes().keys()
            if workers := [worker for worker in router.workers if worker.id in serving]:
                slots = sum(map(router.share_of, workers))
                seconds[kind.role] += counts[kind.name] * self.seconds_a_job(kind.name) / slots
        return max(seconds.values(), default=0)

    def seconds_a_job(self, kind: str) -> float:
        """Returns what one has lately taken in the workers, or 0 if none has ended."""
        return fmean(
            [worker.seconds[kind] for worker in self.dispatcher.router.workers if kind in worker.seconds] or [0]
        )


def route_of(kind: AnyKind, worker: str = "") -> Route:
    return Route(kind.name, kind.role, kind.role in ("judge", "score"), kind.role == "trainer", worker)


def worker_lacks(worker: WorkerInfo, spec: RunSpec, kind: AnyKind) -> list[str]:
    """Returns one sentence for each thing that keeps a worker from serving a kind of job."""
    if worker.version != __version__:  # nothing else that it says of itself need mean the same
        return [f"It runs tgrpo {worker.version}, not {__version__}. Restart it on the same version."]
    return lacks(Capabilities.model_validate(worker.capabilities), spec.config, kind.needs, spec.code)
