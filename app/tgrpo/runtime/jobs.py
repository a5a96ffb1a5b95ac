"""Jobs as remembered function calls.

`await jobs.call(...)` returns the journalled result, or has a worker compute it. So continuing a run is running the
same code again.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from typing import TypeVar

from redis.asyncio import Redis

from tgrpo.core.errors import Stopped
from tgrpo.core.schema import Usage
from tgrpo.core.settings.requirements import Capabilities, lacks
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


class Jobs:
    """One command's jobs: it looks each up in the journal, and sends what is missing to the queue."""

    def __init__(self, redis: Redis, run: str, journal: Journal, spec: RunSpec, spend: dict[str, Usage]) -> None:
        """`spend` is what already counts against the budget. It is updated in place."""
        self.journal, self.spec, self.config, self.spend = journal, spec, spec.config, spend
        self._budget = budget_of(spec.config)
        channel = RunChannel(redis, run, spec.with_absolute_paths(), spec.timing, self._budget)
        self.dispatcher = Dispatcher(channel, self)
        self._has_advanced = False
        self._kinds: dict[str, AnyKind] = {}
        self.done: Counter[tuple[str, str]] = Counter()  # by scope and kind
        self.tool_results: dict[str, str] = {}  # the kind of each job that may have called tools, by its key
        self._spent_before = dict(spend)
        basis = KeyBasis.model_validate(journal.fact("key_basis") or {})
        self._settings_for = cache(partial(settings_for, spec=spec, basis=basis))

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work`, which makes calls."""
        try:
            return await self.dispatcher.run(work)
        except OverBudget as error:  # by now the calls that were in flight have been counted
            amounts = self.spend, error.needed, self._spent_before
            raise shortfall_of(self._budget, *amounts, has_advanced=self._has_advanced).for_a_run() from None

    def key(self, kind: JobKind[Request, Result], place: str, request: Request) -> str:
        return job_key(kind, place, request, self._settings_for(kind))

    async def call(self, kind: JobKind[Request, Result], place: str, request: Request) -> Result:
        """Returns a job's result. `place` is where it stands in the run, such as "step-3/question-0"."""
        key = self.key(kind, place, request)
        if "tools" in kind.needs or kind.reads_pages:
            self.tool_results[key] = kind.name
        if not kind.is_remembered or (result := self.journal.result(key, kind.result)) is None:
            self._kinds[kind.name] = kind
            role = kind.role
            route = Route(kind.name, role, is_brief=role in ("judge", "score"), is_sticky=role == "trainer")
            result = kind.result.model_validate_json(await self.dispatcher.compute(key, route, request))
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
        capabilities = Capabilities.model_validate(worker.capabilities)
        return lacks(capabilities, self.config, self._kinds[route.kind].needs, self.spec.code)
