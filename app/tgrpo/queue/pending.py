"""A job that the coordinator is waiting for, and the rules for when it goes out again. No I/O."""

from dataclasses import dataclass
from typing import Literal

from tgrpo.errors import Diverged, Fault, Outage, StateLost, Stopped, Unanswerable, Unfit
from tgrpo.services.calls import Timing
from tgrpo.text import duration

_MAX_LOSSES = 10


@dataclass(eq=False)
class Pending:
    """A job without a result yet, and the history of its attempts."""

    job: str
    kind: str
    role: str
    request: str
    state: Literal["due", "queued", "running", "parked"] = "due"
    delivery: str = ""
    waiters: int = 0
    failures: int = 0
    losses: int = 0
    cause: str = ""
    failing_since: float | None = None
    missing_since: float | None = None
    retry_at: float = 0

    def seen(self, place: Literal["queued", "running", "missing"], now: float, settings: Timing) -> None:
        """Notes where the job was found.

        A missing job is sent again only after its worker, if alive, has had time to restore the lease.
        """
        if place != "missing":
            self.state, self.missing_since = place, None
        elif self.missing_since is None:
            self.missing_since = now
        elif now - self.missing_since > settings.lease_seconds * 0.3:
            self.losses += self.state == "running"
            self.state, self.missing_since = "due", None
            if self.losses >= _MAX_LOSSES:
                raise Stopped(f"Job {self.job} lost its worker {self.losses} times. Is it running out of memory?")

    def progressed(self) -> None:
        self.failing_since, self.failures, self.losses = None, 0, 0

    def failed(self, fault: Fault | None, cause: str, now: float, settings: Timing) -> None:
        """Parks the job, or raises if there is no point in trying again."""
        if fault is Fault.FATAL:
            raise Stopped(cause)
        if fault is Fault.REJECTED:
            raise Unanswerable(f"Job {self.job} can never succeed. {cause}")
        if fault is Fault.DIVERGED:
            raise Diverged(cause)
        if fault is Fault.UNFIT:
            raise Unfit(cause)
        if self.failing_since is None:
            self.failing_since = now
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
