"""A job that the coordinator is waiting for, and the rules for when it goes out again. No I/O."""

from dataclasses import dataclass
from typing import Literal

from tgrpo.core.errors import Diverged, Fault, Misconfigured, Outage, StateLost, Stopped, Unanswerable
from tgrpo.core.schema import Record
from tgrpo.core.text import duration
from tgrpo.runtime.calls import Timing
from tgrpo.runtime.queue.wire import Report

_MAX_LOSSES = 10
_STOPS = {Fault.FATAL: Stopped, Fault.DIVERGED: Diverged, Fault.MISCONFIGURED: Misconfigured}


@dataclass(frozen=True)
class Route:
    """How the jobs of one kind reach workers."""

    kind: str
    role: str
    is_brief: bool = False  # a worker is sent some more than it has slots for, so that it never waits for the next
    is_sticky: bool = False  # each goes where the role's last job went, since that worker holds its state


@dataclass(eq=False)
class Pending:
    """A job without a result yet, and the history of its attempts."""

    number: int  # lower ones go out first
    job: str
    route: Route
    request: Record
    state: Literal["due", "sending", "queued", "running", "back", "parked"] = "due"
    worker: str = ""
    delivery: str = ""
    failed_at: str = ""  # a worker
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

    def failed(self, report: Report, now: float, settings: Timing) -> None:
        """Parks the job, or raises if there is no point in trying again."""
        fault, cause = report.fault, report.error
        if fault in _STOPS:
            raise _STOPS[fault](cause)
        if fault is Fault.REJECTED:
            raise Unanswerable(f"Job {self.job} can never succeed. {cause}")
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
        self.state, self.cause, self.retry_at = "parked", cause, min(now + wait, deadline)
        self.failures += 1
