"""Which workers a coordinator trusts with each kind of job. No I/O.

A worker is set aside when the fault is seen to be its own: it is turned away, or it fails or stays silent while another
succeeds. It then gets one job at a time, at growing intervals, until one succeeds.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tgrpo.core.log import log
from tgrpo.core.text import duration
from tgrpo.runtime.calls import Timing
from tgrpo.runtime.queue.pending import Pending

_FIRST_REST, _LONGEST_REST = 30, 600  # in units of pipeline.retry_wait_seconds
_SILENCE_FACTOR, _LEAST_SILENCE = 5, 10.0  # times the longest wait that ended well; seconds


@dataclass
class _Standing:
    """One worker's record with one kind of job. Times are monotonic, and 0 is never."""

    succeeded_at: float = 0
    heard_at: float = 0  # of a result, or of progress
    failed_at: float = 0
    recovered_at: float = 0  # its first success after its last failure
    failures: int = 0  # since its last success
    failing_since: float = 0
    failed_job_sent_at: float = 0
    cause: str = ""
    is_turned_away: bool = False  # for a wrong key, say, which no retry mends
    aside_since: float = 0
    rests: int = 0
    trial_at: float = 0


class Standings:
    """Learns from what workers report."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._by_kind = defaultdict[str, defaultdict[str, _Standing]](lambda: defaultdict(_Standing))
        self._longest_wait: dict[str, float] = {}  # by kind: for a sign of a job

    def causes(self) -> dict[str, str]:
        """Returns why each worker that is set aside was."""
        everyone = (pair for standings in self._by_kind.values() for pair in standings.items())
        return {worker: standing.cause for worker, standing in everyone if standing.aside_since}

    def cause(self, kind: str, worker: str) -> str:
        return self._by_kind[kind][worker].cause

    def is_aside(self, kind: str, worker: str) -> bool:
        return bool(self._by_kind[kind][worker].aside_since)

    def is_due_a_trial(self, kind: str, worker: str, now: float) -> bool:
        return self.is_aside(kind, worker) and self._by_kind[kind][worker].trial_at <= now

    def has_served(self, kind: str, worker: str) -> bool:
        return bool(self._by_kind[kind][worker].succeeded_at)

    def is_failing(self, kind: str, worker: str) -> bool:
        return bool(self._by_kind[kind][worker].failures or self.is_aside(kind, worker))

    def is_turned_away(self, kind: str, worker: str) -> bool:
        return self._by_kind[kind][worker].is_turned_away

    def lost_a_good_one(self, kind: str, live: Sequence[str]) -> bool:
        """Returns whether a worker that was serving has gone, as it does for a moment when it is restarted."""
        gone = (standing for worker, standing in self._by_kind[kind].items() if worker not in live)
        return any(standing.succeeded_at > standing.failed_at for standing in gone)

    def all_failing_since(self, kind: str, workers: Sequence[str]) -> float | None:
        """Returns when the last of these workers began to fail, if all are failing."""
        if not all(self.is_failing(kind, worker) for worker in workers):
            return None
        return max(self._by_kind[kind][worker].failing_since for worker in workers)

    def begin_trial(self, kind: str, worker: str, now: float) -> None:
        self._rest(self._by_kind[kind][worker], now)

    def heard(self, pending: Pending, worker: str, now: float) -> None:
        kind = pending.route.kind
        standing = self._by_kind[kind][worker]
        self._longest_wait[kind] = max(self._longest_wait.get(kind, 0), now - pending.heard_at)
        standing.heard_at = pending.heard_at = now

    def succeeded(self, pending: Pending, worker: str, now: float) -> None:
        kind = pending.route.kind
        self.heard(pending, worker, now)
        own = self._by_kind[kind][worker]
        own.recovered_at = now if own.failures else own.recovered_at
        own.succeeded_at, own.failures = now, 0
        if 0 < own.aside_since <= pending.sent_at:
            self._restore(kind, worker)
        for other, standing in self._by_kind[kind].items():
            # After an outage of the service itself, the first worker to recover is no witness against the rest.
            is_contrast = (
                standing.failures > bool(standing.succeeded_at) and own.recovered_at < standing.failed_job_sent_at
            )
            if was_refused := other in pending.refusals and not standing.succeeded_at and not standing.aside_since:
                standing.cause, standing.failing_since = pending.refusals[other], now
            if other != worker and (is_contrast or was_refused):
                self.set_aside(kind, other, now)

    def heard_late(self, pending: Pending, delivery: str, now: float) -> None:
        """A job that was taken from a silent worker was only long. That clears those who have had less time for it."""
        kind, (_, began) = pending.route.kind, pending.revoked[delivery]
        self._longest_wait[kind] = max(self._longest_wait[kind], now - began)
        for worker, since in pending.revoked.values():
            if since >= began and self.is_aside(kind, worker) and not self.is_turned_away(kind, worker):
                self._restore(kind, worker)

    def excuse(self, kind: str, worker: str, now: float) -> None:
        """The worker's silence up to now is not its fault."""
        self._by_kind[kind][worker].heard_at = now

    def _restore(self, kind: str, worker: str) -> None:
        standing = self._by_kind[kind][worker]
        standing.aside_since, standing.failures, standing.is_turned_away = 0, 0, False
        log.info(f"Worker {worker} serves {kind} jobs again.")

    def failed(self, pending: Pending, worker: str, cause: str, now: float, *, is_turned_away: bool = False) -> None:
        standing = self._by_kind[pending.route.kind][worker]
        if not self.is_failing(pending.route.kind, worker):
            standing.failing_since = max(pending.heard_at, standing.succeeded_at)
        standing.failures += 1
        standing.failed_at, standing.failed_job_sent_at = now, pending.sent_at
        standing.cause, standing.is_turned_away = cause, is_turned_away

    def set_aside(self, kind: str, worker: str, now: float) -> None:
        if not (standing := self._by_kind[kind][worker]).aside_since:
            standing.aside_since = now
            self._rest(standing, now)
            log.warning(f"Worker {worker} is set aside, and its {kind} jobs go to the others. {standing.cause}")

    def _rest(self, standing: _Standing, now: float) -> None:
        """A trial can hold up a step for as long as its job is waited for, so a slow failure earns a longer rest."""
        failed_after = standing.failed_at - standing.failed_job_sent_at
        first = max(_FIRST_REST * self._timing.retry_wait_seconds, 4 * failed_after, 1)
        standing.trial_at = now + first * min(2**standing.rests, _LONGEST_REST / _FIRST_REST)
        standing.rests = min(standing.rests + 1, 8)

    def _patience_for(self, kind: str) -> float:
        return max(_SILENCE_FACTOR * self._longest_wait[kind], _LEAST_SILENCE)

    def find_silent(self, kind: str, out: Iterable[Pending], able: Sequence[str], now: float) -> list[Pending]:
        """Sets aside the workers that have given no sign for far longer than others need, and returns their jobs."""
        if kind not in self._longest_wait:
            return []
        held, standings, patience = defaultdict[str, list[Pending]](list), self._by_kind[kind], self._patience_for(kind)
        for pending in out:
            held[pending.worker].append(pending)
        silence = {
            worker: now - max(min(job.heard_at for job in jobs), standings[worker].heard_at)
            for worker, jobs in held.items()
        }
        lively = (worker for worker in able if silence.get(worker, 0) < patience / 2)
        if not any(self.has_served(kind, worker) and not self.is_failing(kind, worker) for worker in lively):
            return []
        silent = [worker for worker in able if silence.get(worker, 0) > patience]
        for worker in silent:
            usual = duration(self._longest_wait[kind])
            cause = f"It has given no answer for {duration(silence[worker])}, where others need {usual} at most."
            self.failed(min(held[worker]), worker, cause, now)
            self.set_aside(kind, worker, now)
        return [pending for worker in silent for pending in held[worker]]
