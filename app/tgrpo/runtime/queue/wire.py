"""What coordinators and workers keep in Redis. None of it is code, and all of it may be lost at any time.

alive     string   the coordinator's session id, while it lives
spec      string   the run's settings
wanted    hash     job -> the one delivery that may start
lease     string   for each job: the delivery that is running it, or REPORTED until its report is journalled
inbox     stream   reports that are not journalled yet
piece     string   part of a long text or array that deliveries refer to
budget    hash     for each session: what is spent, and what is reserved for calls in flight
receipts  hash     for each report of spend: whether it is journalled yet, until its worker has seen that it is
recount   hash     the current recount, and for each worker its answer, or until when it owes a report of spend
"""

import os
import socket
import uuid
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from tgrpo.core.errors import Fault
from tgrpo.core.schema import Record, Usage

PREFIX = "tgrpo"
REPORTED, JOURNALLED, RECOUNT = "reported", "journalled", "recount"
KEEP_SECONDS = 7 * 86400  # how long what a stopped run left behind stays in Redis
TRANSIT_SECONDS = 3600  # the same for what is only on its way to a worker, and is sent again if lost


class RunKeys:
    """The names of one run's keys."""

    def __init__(self, run: str) -> None:
        self._run = key = f"{PREFIX}:run:{run}"
        self.alive, self.spec, self.wanted = f"{key}:alive", f"{key}:spec", f"{key}:wanted"
        self.inbox, self.receipts, self.recount = f"{key}:inbox", f"{key}:receipts", f"{key}:recount"

    def lease(self, job: str) -> str:
        return f"{self._run}:lease:{job}"

    def budget(self, session: str) -> str:
        return f"{self._run}:budget:{session}"

    def pieces(self, name: str) -> list[str]:
        """Returns the keys of a stored value, whose name ends in the number of its pieces."""
        return [f"{self._run}:piece:{name}:{number}" for number in range(int(name.rpartition(":")[2]))]


@dataclass(frozen=True, repr=False)  # arq would render every request for a log line
class Delivery:
    """One sending of some jobs to one worker. A job that goes out again is part of a new delivery."""

    id: str
    run: str
    lease_seconds: float
    jobs: list[tuple[str, str, Any]]  # each job's key, kind and payload


Outcome = Literal["spent", "progress", "done", "failed", "returned", "incomplete", "over_budget"]
"""What a report says. A job is incomplete if Redis has lost a value that it refers to."""


class Report(Record):
    """The head of a worker's message. A result or a progress record travels beside it, unparsed."""

    job: str
    kind: str = ""
    delivery: str = ""
    worker: str = ""
    receipt: str = Field(default_factory=lambda: uuid.uuid4().hex[:16])  # so that its spend is counted only once
    outcome: Outcome
    usage: dict[str, Usage] = {}
    fault: Fault | None = None
    error: str = ""
    failing_seconds: float = 0  # how long the worker itself kept trying
    needed: dict[str, Usage] = {}  # for the call that the budget had no room for

    @property
    def is_final(self) -> bool:
        """Whether the worker has let go of the job."""
        return self.outcome not in ("spent", "progress")


def this_process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def is_in_this_process(worker: str) -> bool:
    return worker.startswith(f"{this_process()}:")


class WorkerInfo(Record):
    """How a live worker announces itself. Other versions read it too, so only its id is required."""

    id: str  # host, process, role and a random part
    role: str = ""
    version: str = ""
    slots: int = 1
    busy: int = 0  # the jobs that it holds, running or waiting for a slot
    rate: float = 0  # results a second
    seconds: dict[str, float] = {}  # that a job has lately taken, by kind
    done: int = 0
    errors: int = 0  # jobs that failed
    last_error: str = ""
    throttled: dict[str, int] = {}  # jobs waiting for a rate limit, by service
    rate_limits: dict[str, float] = {}  # requests a minute, by service
    capabilities: dict[str, Any] = {}  # what it can serve, in its own terms

    @property
    def is_all_throttled(self) -> bool:
        """Whether every job that it is running waits for a rate limit."""
        return 0 < min(self.busy, self.slots) <= sum(self.throttled.values())


class Backlog(Record):
    """The unfinished jobs of one kind."""

    role: str
    unsent: int = 0  # no worker has room for them
    sent: int = 0
    parked: int = 0  # they failed, and will be tried again


class RunInfo(Record):
    """How a live coordinator announces itself. Other versions read it too, so only its id is required."""

    id: str
    name: str = ""
    process: str = ""
    version: str = ""
    progress: str = ""
    jobs: dict[str, Backlog] = {}  # by kind
    set_aside: dict[str, str] = {}  # why, by worker


@dataclass(frozen=True)
class InboxEntry:
    """A report as a coordinator collects it: its place in the inbox, its head, and the result or progress."""

    position: bytes
    report: Report
    body: bytes
