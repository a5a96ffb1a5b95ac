"""A snapshot of a running command, and which stage is holding it back. The display and `tgrpo status` show it."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from tgrpo.core.schema import Record, Usage
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import ROLES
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


class Queue(Record):
    """One role's jobs by state, and the workers that serve them."""

    queued: int = 0
    running: int = 0
    parked: int = 0
    workers: int = 0
    slots: int = 0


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
    stopped: str = ""  # why, once the command has ended early


def status_of(jobs: Jobs, progress: Callable[[Jobs], Progress], needed: Collection[str]) -> Status:
    workers = jobs.dispatcher.router.workers
    pending = list(jobs.dispatcher.pending.values())
    states = Counter((job.route.role, job.state) for job in pending)

    def queue_of(role: str) -> Queue:
        slots = [worker.slots for worker in workers if worker.role == role]
        running = min(states[role, "running"], sum(slots))  # the rest wait for a slot in their worker
        unfinished = sum(states[role, state] for state in ("due", "sending", "queued", "running"))
        parked = states[role, "parked"]
        return Queue(queued=unfinished - running, running=running, parked=parked, workers=len(slots), slots=sum(slots))

    queues = {str(role): queue_of(role) for role in ROLES}
    throttled = sum((Counter(worker.throttled) for worker in workers), Counter[str]())
    cause = next((job.cause for job in pending if job.state == "parked"), "")
    used = {role: queue for role, queue in queues.items() if role in needed}
    return Status(
        time=time.time(),
        progress=progress(jobs),
        queues=queues,
        spend=jobs.spend,
        cost=total_cost(jobs.spend, jobs.config.prices),
        currency=jobs.config.prices.currency,
        bottleneck=bottleneck(used, throttled, cause, overlapping=jobs.config.pipeline.max_staleness > 0),
    )


def bottleneck(queues: Mapping[str, Queue], throttled: Counter[str], cause: str, *, overlapping: bool) -> str:
    for role, queue in queues.items():
        if not queue.workers:
            return f"{role}: no worker serves this queue. Start one with `tgrpo worker {role}`."
    active = {role: queue for role, queue in queues.items() if queue.queued + queue.running + queue.parked}
    for role, queue in active.items():
        if queue.parked:
            return f"{role}: {queue.parked} jobs are parked and will be tried again. {cause}"
    for service, waiting in throttled.most_common(1):
        advice = _LIMIT_ADVICE.get(service, "")
        return f"{service}: {waiting} jobs wait for its rate limit; more workers will not help. {advice}"
    for role, queue in active.items():
        if queue.queued and queue.queued + queue.running > queue.slots:
            return (
                f"{role}: all {queue.slots} slots are busy and {queue.queued} jobs wait. Add {role} workers, or slots."
            )
    overlap = "" if overlapping else " In a new run, pipeline.max_staleness = 1 would overlap steps."
    if "trainer" in active:
        return f"trainer: the update is running; more workers will not help.{overlap}"
    if "rollout" in active:
        return f"rollout: waiting for the sampler and the tools; there are enough slots.{overlap}"
    return "judge: waiting for verdicts; there are enough slots." if "judge" in active else ""
