"""A snapshot of a running command, and which stage is holding it back. The display and `tgrpo status` show it."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from math import inf

from tgrpo.core.schema import Record, Usage
from tgrpo.core.text import duration
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import ROLES
from tgrpo.runtime.queue.wire import Backlog, WorkerInfo
from tgrpo.runtime.spend import total_cost

STATUS_FILE = "status.json"
_LIMIT_ADVICE = {
    "reader": "Set JINA_API_KEY, or raise JINA_RATE_LIMIT_RPM if your plan allows more.",
    "judge": "Raise TGRPO_JUDGE_RPM, or the quota behind the judge's 429s.",
    "evaluator": "Raise TGRPO_EVALUATOR_RPM, or the quota behind its 429s.",
    "search": "Raise TGRPO_SEARCH_RPM, or the quota behind the provider's 429s.",
    "scholar": "Set S2_API_KEY, or raise TGRPO_SCHOLAR_RPM if your key allows more.",
    "sampler": "Raise TGRPO_SAMPLER_RPM, or the quota behind Trio's 429s.",
}


class Progress(Record):
    """How far a command has got."""

    phase: str
    done: float = 0
    total: float = 0
    unit: str = "steps"
    seconds_left: float | None = None

    def __str__(self) -> str:
        count = f"{int(self.done)}/{self.total:g} {self.unit}" if self.total else ""
        count = count or (f"{int(self.done)} {self.unit}" if self.done else "")
        left = "" if self.seconds_left is None else f"about {duration(self.seconds_left)} left"
        return " | ".join(filter(None, (count, self.phase, left)))


class Queue(Record):
    """One role's jobs by state, and the workers that serve them."""

    queued: int = 0
    running: int = 0
    parked: int = 0
    workers: int = 0
    slots: int = 0
    rate: float = 0  # results a second, for all runs

    @property
    def rate_with_one_more(self) -> float:
        """What another worker like these would make of the rate, if the services keep their speed."""
        return self.rate * (1 + min(self.slots / self.workers, self.queued) / self.slots) if self.workers else 0


class Status(Record):
    """What status.json holds."""

    format_version: int = 1
    time: float
    progress: Progress
    queues: dict[str, Queue]
    spend: dict[str, Usage]
    cost: float | None
    currency: str
    bottleneck: str
    set_aside: dict[str, str] = {}  # why, by worker
    stopped: str = ""  # why, once the command has ended early
    remedy: str = ""  # what must be done before it can go on
    assignment: str = ""  # a value for --set that it needs to go on


def status_of(jobs: Jobs, progress: Callable[[Jobs], Progress], needed: Collection[str]) -> Status:
    dispatcher, now = jobs.dispatcher, progress(jobs)
    dispatcher.progress, present = str(now), {worker.id for worker in dispatcher.router.workers}
    set_aside = {worker: cause for worker, cause in dispatcher.standings.causes().items() if worker in present}
    workers = [worker for worker in dispatcher.router.workers if worker.id not in set_aside]
    queues = queues_of(workers, dispatcher.backlogs().values())
    cause = next((job.cause for job in dispatcher.pending.values() if job.state == "parked"), "")
    used = {role: queue for role, queue in queues.items() if role in needed}
    return Status(
        time=time.time(),
        progress=now,
        queues=queues,
        spend=jobs.spend,
        cost=total_cost(jobs.spend, jobs.config.prices),
        currency=jobs.config.prices.currency,
        bottleneck=str(bottleneck(used, workers, cause, may_overlap=not jobs.config.pipeline.max_staleness)),
        set_aside=set_aside,
    )


def queues_of(workers: Collection[WorkerInfo], backlogs: Collection[Backlog]) -> dict[str, Queue]:
    """Returns each role's queue. A job that its worker holds without a free slot counts as queued."""

    def queue_of(role: str) -> Queue:
        own, jobs = [each for each in workers if each.role == role], [each for each in backlogs if each.role == role]
        slots, sent = sum(worker.slots for worker in own), sum(backlog.sent for backlog in jobs)
        return Queue(
            queued=sum(backlog.unsent for backlog in jobs) + max(sent - slots, 0),
            running=min(sent, slots),
            parked=sum(backlog.parked for backlog in jobs),
            workers=len(own),
            slots=slots,
            rate=sum(worker.rate for worker in own),
        )

    return {role: queue_of(role) for role in ROLES}


class Bottleneck(Record):
    """What holds the work back, and what to do about it."""

    stage: str = ""  # a role, or a service
    advice: str = ""
    add_workers_to: str | None = None  # a role, if that would help
    rate: float | None = None  # that role's results a second
    rate_with_one_more: float | None = None

    def __str__(self) -> str:
        return f"{self.stage}: {self.advice}" if self.stage else ""


def bottleneck(
    queues: Mapping[str, Queue], workers: Collection[WorkerInfo], cause: str = "", *, may_overlap: bool = False
) -> Bottleneck:
    """`cause` is why jobs are parked. `may_overlap` says that steps could overlap, and do not."""
    for role, queue in queues.items():
        if not queue.workers:
            advice = f"no worker serves this queue. Start one with `tgrpo worker {role}`."
            return Bottleneck(stage=role, advice=advice, add_workers_to=role)
    active = {role: queue for role, queue in queues.items() if queue.queued + queue.running + queue.parked}
    for role, queue in active.items():
        if queue.parked:
            return Bottleneck(stage=role, advice=f"{queue.parked} jobs are parked and will be tried again. {cause}")
    for service, waiting in sum((Counter(worker.throttled) for worker in workers), Counter[str]()).most_common(1):
        advice = f"{waiting} jobs wait for its rate limit; more workers will not help. {_LIMIT_ADVICE.get(service, '')}"
        return Bottleneck(stage=service, advice=advice)
    if full := {role: queue for role, queue in active.items() if queue.queued and queue.running == queue.slots}:
        role = max(full, key=lambda role: full[role].queued / (full[role].rate or 1e-9))  # the longest wait
        return _too_few(role, full[role], workers)
    overlap = " In a new run, pipeline.max_staleness = 1 would overlap steps." * may_overlap
    waits = {
        "trainer": f"the update is running; more workers will not help.{overlap}",
        "rollout": f"waiting for the sampler and the tools; there are enough slots.{overlap}",
        "judge": "waiting for verdicts; there are enough slots.",
    }
    return next((Bottleneck(stage=role, advice=waits[role]) for role in waits if role in active), Bottleneck())


def _too_few(role: str, queue: Queue, workers: Collection[WorkerInfo]) -> Bottleneck:
    advice = f"all {queue.slots} slots are busy and {queue.queued} jobs wait. Add {role} workers, or slots."
    if not queue.rate:
        return Bottleneck(stage=role, advice=advice, add_workers_to=role)
    # A judge's job is one call, so its quota bounds the gain.
    quota = min((limit / 60 for w in workers if w.role == role and (limit := w.rate_limits.get(role))), default=inf)
    expected = max(min(queue.rate_with_one_more, quota), queue.rate)
    advice += f" One more worker would give about {expected:.3g} jobs a second, for {queue.rate:.3g} now"
    advice += f" (+{expected / queue.rate - 1:.0%}), if the services keep their speed."
    advice += f" The quota allows {quota:.3g}." * (quota < inf)
    return Bottleneck(stage=role, advice=advice, add_workers_to=role, rate=queue.rate, rate_with_one_more=expected)
