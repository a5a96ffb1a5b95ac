"""Which worker gets each job, and when. A job stays with the coordinator until a worker has room for it. No I/O."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from tgrpo.runtime.queue.pending import Pending, Route
from tgrpo.runtime.queue.wire import WorkerInfo


class Router:
    """Assigns the jobs that are due, oldest first, to the least busy of the workers that can serve them."""

    def __init__(self, lacks: Callable[[Route, WorkerInfo], Sequence[str]]) -> None:
        """`lacks` returns why a worker cannot serve a route's jobs."""
        self.workers: list[WorkerInfo] = []
        self._lacks = lacks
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
        able = {route: self._able(route) for route in self.waiting()}
        while firsts := [first for route in able if (first := self._first(route))]:
            pending = min(firsts)
            with_room = [
                worker for worker in able[pending.route] if self._has_room(worker, pending, worker.id in bundles)
            ]
            if with_room:
                chosen = min(with_room, key=lambda worker: self._preference_key(worker, pending)).id
                pending.state, pending.worker, self._last_used[pending.route.role] = "sending", chosen, chosen
                self._ours[chosen] += 1
                bundles[chosen].append(pending)
            else:
                del able[pending.route]
        return bundles

    def _has_room(self, worker: WorkerInfo, pending: Pending, is_filling: bool) -> bool:
        """Brief jobs go out ahead of need, and only once many fit, so that a delivery holds several."""
        held = self._ours[worker.id]
        if not pending.route.is_brief:
            return held < worker.slots
        return held < 2 * worker.slots if is_filling else held <= 1.5 * worker.slots

    def _preference_key(self, worker: WorkerInfo, pending: Pending) -> tuple[bool, bool, float]:
        is_a_move = pending.route.is_sticky and worker.id != self._last_used.get(worker.role)
        load = (self._ours[worker.id] + self._theirs[worker.id]) / worker.slots
        return worker.id == pending.failed_at, is_a_move, load

    def _able(self, route: Route) -> list[WorkerInfo]:
        return [worker for worker in self.workers if worker.role == route.role and not self._why_not(route, worker)]

    def _why_not(self, route: Route, worker: WorkerInfo) -> Sequence[str]:
        if (route, worker.id) not in self._reasons:
            self._reasons[route, worker.id] = self._lacks(route, worker)
        return self._reasons[route, worker.id]

    def problems(self) -> set[str]:
        """Returns what to tell the user about the jobs that no live worker can serve."""
        return {self._problem(route) for route in self.waiting() if not self._able(route)}

    def _problem(self, route: Route) -> str:
        role = route.role
        if others := [worker for worker in self.workers if worker.role == role]:
            reasons = sorted({reason for worker in others for reason in self._why_not(route, worker)})
            return f"No {role} worker can serve this run. {' '.join(reasons)}"
        return f"No worker serves the {role} queue. Start one with `tgrpo worker {role}`."
