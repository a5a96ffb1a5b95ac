"""Telling a run's log of the workers that join its pool or are lost. No I/O."""

from collections.abc import Sequence

from tgrpo.core.log import log
from tgrpo.runtime.queue.roster import BEAT_SECONDS
from tgrpo.runtime.queue.wire import WorkerInfo, is_in_this_process

_GRACE_SECONDS = 2.5 * BEAT_SECONDS  # after Redis restarts empty, all are off the roster for a beat


class Arrivals:
    """Compares each roster with those before it."""

    def __init__(self) -> None:
        self._last_seen: dict[str, tuple[WorkerInfo, float]] | None = None

    def note(self, workers: Sequence[WorkerInfo], now: float) -> None:
        def tell(worker: WorkerInfo, what: str) -> str:
            slots = [other.slots for other in workers if other.role == worker.role]
            return (
                f"Worker {worker.id} {what}. The pool's {worker.role} workers: {len(slots)}, with {sum(slots)} slots."
            )

        present = {worker.id: (worker, now) for worker in workers if not is_in_this_process(worker.id)}
        before = present if self._last_seen is None else self._last_seen
        for name in sorted(present.keys() - before.keys()):
            log.info(tell(present[name][0], "has joined"))
        self._last_seen = before | present
        for name, (worker, seen_at) in list(self._last_seen.items()):
            if now - seen_at > _GRACE_SECONDS:
                log.warning(tell(worker, "has left or is lost"))
                del self._last_seen[name]
