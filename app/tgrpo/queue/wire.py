"""What coordinators and workers keep in Redis. All of it is JSON, and all of it may be lost at any time.

alive     string   the coordinator's session id, while it lives
spec      string   the run's settings
wanted    hash     job -> the one delivery that may start
lease     string   for each job: the delivery that is running it, or REPORTED until its report is journalled
inbox     stream   reports that are not journalled yet
"""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import AliasChoices, Field
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import OutOfMemoryError, ReadOnlyError, WatchError
from redis.exceptions import TimeoutError as RedisTimeoutError

from tgrpo.errors import Fault
from tgrpo.schema import Record, Usage

PREFIX = "tgrpo"
REPORTED = "reported"
KEEP_SECONDS = 7 * 86400  # how long what a stopped run left behind stays in Redis
# A connection that drops while arq watches a key is reported as a WatchError.
REDIS_DOWN = (RedisConnectionError, RedisTimeoutError, OutOfMemoryError, ReadOnlyError, WatchError)


@dataclass(frozen=True)
class RunKeys:
    """The names of one run's keys."""

    run: str

    @property
    def alive(self) -> str:
        return f"{PREFIX}:run:{self.run}:alive"

    @property
    def spec(self) -> str:
        return f"{PREFIX}:run:{self.run}:spec"

    @property
    def wanted(self) -> str:
        return f"{PREFIX}:run:{self.run}:wanted"

    @property
    def inbox(self) -> str:
        return f"{PREFIX}:run:{self.run}:inbox"

    def lease(self, job: str) -> str:
        return f"{PREFIX}:run:{self.run}:lease:{job}"


@dataclass(frozen=True, repr=False)  # arq would render the whole request for a log line
class Delivery:
    """One sending of a job. A job that goes out again gets a new delivery."""

    id: str
    run: str
    job: str
    kind: str
    lease_seconds: float
    request: object
    progress: object = None


class Report(Record):
    """The head of a worker's message. A result or a progress record travels beside it, unparsed."""

    job: str
    kind: str = ""
    receipt: str
    outcome: Literal["progress", "done", "failed", "returned"]
    usage: dict[str, Usage] = {}
    fault: Fault | None = None
    error: str = ""


class WorkerCard(Record):
    """How a live worker announces itself."""

    id: str
    role: str
    slots: int
    busy: int
    throttled: dict[str, int]  # jobs waiting for a rate limit, by service
    # What it can serve, in its own terms. Version 0.1's name is read too, so that such a worker is refused by version.
    capabilities: dict[str, Any] = Field(validation_alias=AliasChoices("capabilities", "equipment"))


@dataclass(frozen=True)
class Letter:
    """A report as a coordinator collects it: its place in the inbox, its head, and the result or progress."""

    position: bytes
    report: Report
    body: bytes
