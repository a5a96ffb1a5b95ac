"""What a worker has done lately, as it tells the pool. No I/O."""

import time
from collections import Counter, defaultdict, deque
from statistics import fmean
from typing import Protocol

from tgrpo.core.schema import Usage
from tgrpo.core.text import excerpt
from tgrpo.runtime.calls import CallAttempt

_WINDOW_BEATS, _JOBS_REMEMBERED = 6, 64


class Watcher(Protocol):
    """Is told of each thing that a worker does, to export it as metrics."""

    def job_ended(self, role: str, kind: str, outcome: str, seconds: float) -> None: ...

    def call_ended(self, call: CallAttempt) -> None: ...

    def billed(self, service: str, usage: Usage) -> None: ...


class Activity:
    """Counts one worker's jobs, and measures their rate."""

    def __init__(self) -> None:
        self.outcomes, self.running, self.last_error = Counter[str](), 0, ""
        self._seconds = defaultdict[str, deque[float]](lambda: deque(maxlen=_JOBS_REMEMBERED))  # of results, by kind
        self._latest = deque[tuple[float, bool]](maxlen=_JOBS_REMEMBERED)  # seconds, and whether it gave a result
        self._slot_seconds, self._counted_at = 0.0, time.monotonic()
        self._ended_at = self._counted_at
        self._beats = deque([(self._counted_at, 0.0)], maxlen=_WINDOW_BEATS)

    def _count(self, change: int) -> float:
        now = time.monotonic()
        self._slot_seconds += self.running * (now - self._counted_at)
        self._ended_at = now if change < 0 or not self.running else self._ended_at
        self.running, self._counted_at = self.running + change, now
        return now

    def start(self) -> float:
        return self._count(1)

    def end(self, kind: str, outcome: str, started: float, error: str = "") -> float:
        """Returns how long the job took."""
        seconds = self._count(-1) - started
        self.outcomes[outcome] += 1
        self._latest.append((seconds, outcome == "done"))
        self.last_error = excerpt(error) or self.last_error
        if outcome == "done":
            self._seconds[kind].append(seconds)
        return seconds

    def seconds_a_job(self) -> dict[str, float]:
        return {kind: fmean(seconds) for kind, seconds in self._seconds.items()}

    def rate(self) -> float:
        """Returns the results a second over the last few calls of this, which is made at each beat.

        It is busy slots over a job's length (Little's law), which stays level when jobs end in waves or take minutes.
        """
        now, (then, before) = self._count(0), self._beats[0]
        self._beats.append((now, self._slot_seconds))
        if not self._latest:
            return 0
        seconds, successes = (fmean(column) for column in zip(*self._latest, strict=True))
        return successes * (self._slot_seconds - before) / (now - then) / max(seconds, now - self._ended_at, 1e-6)
