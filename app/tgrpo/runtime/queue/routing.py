"""Which worker gets each job, and when. A job stays with the coordinator until a worker has room for it. No I/O."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from tgrpo.runtime.queue.pending import Pending, Route
from tgrpo.runtime.queue.standings import Standings
from tgrpo.runtime.queue.wire import WorkerInfo


class Router:
    """Assigns the jobs that are due, oldest first, to the least busy of the workers that can serve them."""

    def __init__(self, lacks: Callable[[Route, WorkerInfo], Sequence[str]], standings: Standings) -> None:
        """`lacks` returns why a worker cannot serve a route's jobs."""
        self.workers: list[WorkerInfo] = []
        self._lacks, self.standings = lacks, standings
        self._reasons: dict[tuple[Route, str], Sequence[str]] = {}
        self._due: defaultdict[Route, list[Pending]] = defaultdict(list)  # heaps
        self._ours: Counter[str] = Counter()  # the jobs that each worker holds for this coordinator
        self._theirs: Counter[str] = Counter()  # and for others, as last announced
        self._last_used: dict[str, str] = {}  # by role

    def meet(self, workers: list[WorkerInfo]) -> None:
        """Takes note of who is on the roster now."""
        self.workers, live = workers, {worker.id for worker in workers}
        self._reasons = {key: reasons for key, reasons in self._reasons.items() if key[1] in live}
        self._theirs = Counter({worker.id: worker.busy for worker in workers}) - self._ours

    def add(self, pending: Pending) -> None:
        pending.state = "due"
        heapq.heappush(self._due[pending.route], pending)

    def release(self, pending: Pending) -> None:
        """Gives back the room that a job took in its worker."""
        if pending.worker:
            self._ours[pending.worker] -= 1
            pending.worker = ""

    def waiting(self) -> list[Route]:
        """Returns the routes that have jobs due."""
        return [route for route in self._due if self._first(route)]

    def _first(self, route: Route) -> Pending | None:
        heap = self._due[route]
        while heap and heap[0].state != "due":
            heapq.heappop(heap)
        return heap[0] if heap else None

    def assign(self) -> dict[str, list[Pending]]:
        """Takes out all the jobs that workers have room for, and returns them by worker."""
        bundles: defaultdict[str, list[Pending]] = defaultdict(list)
        able, now = {route: self._able(route) for route in self.waiting()}, time.monotonic()
        while firsts := [first for route in able if (first := self._first(route))]:
            pending = min(firsts)
            trusted = self._trusted(able[pending.route], pending, now)
            with_room = [worker for worker in trusted if self._has_room(worker, pending, worker.id in bundles)]
            if with_room:
                chosen = min(with_room, key=lambda worker: self._preference_key(worker, pending)).id
                pending.state, pending.worker, self._last_used[pending.route.role] = "sending", chosen, chosen
                pending.last_worker, pending.sent_at, pending.heard_at = chosen, now, now
                if self.standings.is_due_a_trial(pending.route.kind, chosen, now):
                    self.standings.begin_trial(pending.route.kind, chosen, now)
                self._ours[chosen] += 1
                bundles[chosen].append(pending)
            else:
                del able[pending.route]
        return bundles

    def _trusted(self, able: Sequence[WorkerInfo], pending: Pending, now: float) -> Sequence[WorkerInfo]:
        """Leaves out the workers that are set aside, and then those that this job failed at, while others remain."""
        kind, standings = pending.route.kind, self.standings
        usual = [worker for worker in able if not standings.is_aside(kind, worker.id)]
        if not pending.failed_at:
            on_trial = [w for w in able if not self._ours[w.id] and standings.is_due_a_trial(kind, w.id, now)]
            return (on_trial if usual and not pending.route.is_sticky else []) or usual or able
        hopeful = [worker for worker in able if not standings.is_turned_away(kind, worker.id)]
        return [worker for worker in usual if worker.id not in pending.failed_at] or usual or hopeful or able

    def _has_room(self, worker: WorkerInfo, pending: Pending, is_filling: bool) -> bool:
        """Brief jobs go out ahead of need, and only once many fit, so that a delivery holds several."""
        held = self._ours[worker.id]
        if not pending.route.is_brief:
            return held < worker.slots
        return held < 2 * worker.slots if is_filling else held <= 1.5 * worker.slots

    def _preference_key(self, worker: WorkerInfo, pending: Pending) -> tuple[bool, float]:
        is_a_move = pending.route.is_sticky and worker.id != self._last_used.get(worker.role)
        load = (self._ours[worker.id] + self._theirs[worker.id]) / worker.slots
        return is_a_move, load

    def _able(self, route: Route) -> list[WorkerInfo]:
        return [worker for worker in self._of(route) if not self._why_not(route, worker)]

    def able(self, route: Route) -> list[str]:
        """Returns the workers that have all that a route's jobs need."""
        return [worker.id for worker in self._able(route)]

    def _of(self, route: Route) -> list[WorkerInfo]:
        return [worker for worker in self.workers if worker.role == route.role and route.worker in ("", worker.id)]

    def share_of(self, worker: WorkerInfo) -> float:
        """Returns the slots that this run can count on in a worker, which other runs may be using too."""
        ours, theirs = self._ours[worker.id], self._theirs[worker.id]
        return max(worker.slots - theirs, worker.slots * max(ours, 1) / (max(ours, 1) + theirs))

    def _why_not(self, route: Route, worker: WorkerInfo) -> Sequence[str]:
        if (route, worker.id) not in self._reasons:
            self._reasons[route, worker.id] = self._lacks(route, worker)
        return self._reasons[route, worker.id]

    def problems(self) -> set[str]:
        """Returns what to tell the user about the jobs that no live worker can serve."""
        return {self._problem(route) for route in self.waiting() if not self._able(route)}

    def _problem(self, route: Route) -> str:
        role = route.role
        if others := self._of(route):
            reasons = (f"{worker.id}: {' '.join(self._why_not(route, worker))}" for worker in others)
            return f"No {role} worker can serve this run. {' '.join(reasons)}"
        return f"No worker serves the {role} queue. Start one with `tgrpo worker {role}`."
