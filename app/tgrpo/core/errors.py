"""Every error that the program raises on purpose.

TgrpoError
    InputError          bad input or settings, found before anything is paid for (exit status 2)
    Stopped             the run cannot go on for now, and all its work is kept (exit status 3)
        Unanswerable    one job can never succeed
            Misconfigured  one job cannot succeed until a setting is changed
        Outage          one job kept failing for longer than the run's patience
        Halted          a guard, such as a budget, stopped the run, and a setting lets it go on
        StateLost       saved weights are gone
        Diverged        a loss, gradient or logprob is not finite
        Unwritable      the disk is full, or a folder is gone or read-only
    ServiceError        a job failed; its `fault` says what to do next
    Abandoned           a worker lets go of a job between two calls
"""

from contextvars import ContextVar
from enum import StrEnum
from typing import Any


class TgrpoError(Exception):
    """The base of every error that tgrpo raises on purpose."""

    exit_status = 1

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets an error cross from one process to another, whatever arguments its class takes."""
        return type(self).__new__, (type(self),), self.__dict__ | {"args": self.args}


class InputError(TgrpoError):
    """The input or the settings are wrong. The message says where, and how to mend it."""

    exit_status = 2


class Stopped(TgrpoError):
    """The work cannot go on for now. All that was paid for is kept, and the same call continues it."""

    exit_status = 3
    remedy = ""  # what must be done before the same call can continue, such as "move the folder back"


class Unanswerable(Stopped):
    """One job can never succeed."""


class Misconfigured(Unanswerable):
    """One job cannot succeed until the setting that the message names is changed."""


class Outage(Stopped):
    """One job kept failing for longer than the run's patience."""


class Halted(Stopped):
    """A guard, such as a budget, stopped the run."""

    def __init__(self, message: str, assignment: str, effect: str) -> None:
        """`assignment` is a value for --set that lets the run go on, and `effect` says how it then goes on."""
        super().__init__(message)
        self.assignment, self.effect = assignment, effect


class StateLost(Stopped):
    """Saved weights are gone."""


class Diverged(Stopped):
    """A loss, gradient or logprob is not finite, so nothing more was committed."""


class Unwritable(Stopped):
    """Results cannot be stored, so there is no point in waiting for more."""


JOB_FAILED = (Outage, Unanswerable)
"""The errors of a single job. A bad key or an empty balance stops the whole command instead."""


class Fault(StrEnum):
    """The kind of a failed call, which decides what happens next."""

    TRANSIENT = "passing"  # an outage or a timeout: try again
    THROTTLED = "throttled"  # HTTP 429: everyone slows down, and no retry is spent
    MALFORMED = "malformed"  # the service answered and billed, but the reply is unusable: try again
    REJECTED = "rejected"  # the service will never accept this request
    MISCONFIGURED = "unfit"  # this request cannot succeed until a setting is changed
    FATAL = "fatal"  # a bad key or an empty balance: no request will succeed
    LOST = "lost"  # saved weights are gone
    DIVERGED = "diverged"  # a loss, gradient or logprob is not finite


class ServiceError(TgrpoError):
    """A call to an outside service failed."""

    exit_status = 3

    def __init__(self, fault: Fault, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.fault = fault
        self.retry_after = retry_after
        self.failing_seconds = 0.0  # spent on attempts that failed; this counts towards the run's patience


class TooLong(ServiceError):
    """A request is longer than a service can read whole."""


TOO_LONG = "The text is too long to be judged whole, and it is never cut."
"""Opens the message of a judging job that failed with `TooLong`."""


def is_too_long(error: Unanswerable) -> bool:
    """Returns whether a judging job failed only for the length of its texts."""
    return str(error).startswith(TOO_LONG)


outages_reported: ContextVar[list[str] | None] = ContextVar("outages_reported", default=None)


class Unavailable(Exception):
    """A user's agent raises this when something that it needs is down. Its rollout is tried again, and never scored."""

    def __init__(self, *reasons: object) -> None:
        super().__init__(*reasons)
        if (reported := outages_reported.get()) is not None:  # frameworks catch what a tool raises
            reported.append(str(self))


class Abandoned(TgrpoError):
    """A worker lets go of a job between two calls, because it or the run is stopping."""


def first_leaf(error: BaseException) -> BaseException:
    """Returns the first real error inside however many task groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
