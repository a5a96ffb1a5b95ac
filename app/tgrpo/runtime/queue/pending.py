"""A job that the coordinator is waiting for, and the rules for when it goes out again. No I/O."""

from dataclasses import dataclass, field
from typing import Literal

from tgrpo.core.errors import Fault, Outage, StateLost, Stopped, Unanswerable
from tgrpo.core.schema import Record
from tgrpo.core.text import duration
from tgrpo.runtime.calls import Timing
from tgrpo.runtime.queue.wire import Report

_MAX_LOSSES = 10


@dataclass(frozen=True)
class Route:
    """How the jobs of one kind reach workers."""

    kind: str
    role: str
    is_brief: bool = False  # a worker is sent some more than it has slots for, so that it never waits for the next
    is_sticky: bool = False  # each goes where the role's last job went, since that worker holds its state
    worker: str = ""  # the only one that may serve them, if any


@dataclass(eq=False)
class Pending:
    """A job without a result yet, and the history of its attempts."""

    number: int  # lower ones go out first
    job: str
    route: Route
    request: Record
    state: Literal["due", "sending", "queued", "running", "back", "parked"] = "due"
    worker: str = ""  # while it is out
    last_worker: str = ""
    delivery: str = ""
    sent_at: float = 0
    heard_at: float = 0  # when it was sent, or last made progress
    failed_at: set[str] = field(default_factory=set)  # workers
    refusals: dict[str, str] = field(default_factory=dict)  # why a worker would never serve it, by worker
    revoked: dict[str, tuple[str, float]] = field(default_factory=dict)  # worker and `heard_at`, by silent delivery
    incomplete_arrivals: int = 0
    waiters: int = 0
    failures: int = 0
    losses: int = 0
    cause: str = ""
    failing_since: float | None = None
    missing_since: float | None = None
    retry_at: float = 0

    def __lt__(self, other: "Pending") -> bool:
        return self.number < other.number

    def is_lost(self, place: Literal["queued", "running", "missing"], now: float, settings: Timing) -> bool:
        """Notes where the job was found, and returns whether it must go out again.

        A missing job is sent again only after its worker, if alive, has had time to restore the lease.
        """
        if place != "missing":
            self.state, self.missing_since = place, None
        elif self.missing_since is None:
            self.missing_since = now
        elif now - self.missing_since > settings.lease_seconds * 0.3:
            self.losses += self.state == "running"
            if self.losses >= _MAX_LOSSES:
                raise Stopped(f"Job {self.job} lost its worker {self.losses} times. Is it running out of memory?")
            return True
        return False

    def arrived_incomplete(self) -> bool:
        """Notes that Redis lost part of the job, and returns whether that keeps happening."""
        self.incomplete_arrivals += 1
        return self.incomplete_arrivals > 2

    def progressed(self) -> None:
        self.failing_since, self.failures, self.losses, self.incomplete_arrivals = None, 0, 0, 0

    def park(self, cause: str, until: float) -> None:
        self.state, self.cause, self.retry_at = "parked", cause, until

    def wait_to_retry(self, report: Report, cause: str, now: float, settings: Timing) -> None:
        """Parks the job, or raises if it has been failing for too long."""
        fault = report.fault
        if self.failing_since is None:  # the worker's own tries count, but never so that one long call ends a run
            self.failing_since = now - min(report.failing_seconds, 0.9 * settings.patience_seconds)
        if fault is Fault.LOST and now - self.failing_since >= min(
            30 * settings.retry_wait_seconds, settings.patience_seconds
        ):
            raise StateLost(cause)  # not at once, since a fresh save may take a while to show
        deadline = self.failing_since + settings.patience_seconds
        if now >= deadline:
            stop = Unanswerable if fault is Fault.MALFORMED else Outage
            patience = f"{duration(settings.patience_seconds)} (pipeline.patience_seconds)"
            raise stop(f"Job {self.job} kept failing for {patience}. {cause}")
        # An unusable reply is billed each time, so it is asked for less and less often.
        longest = 120 if fault is Fault.MALFORMED else 20
        wait = settings.retry_wait_seconds * min(2.0 ** min(self.failures + 1, 10), longest)
        self.park(cause, min(now + wait, deadline))
        self.failures += 1
