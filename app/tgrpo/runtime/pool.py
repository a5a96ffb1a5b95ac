"""A snapshot of all the workers and runs on one Redis."""

from collections import Counter

from redis.asyncio import Redis

from tgrpo.core.schema import Record
from tgrpo.core.version import __version__
from tgrpo.runtime.queue import roster
from tgrpo.runtime.queue.wire import RunInfo, WorkerInfo
from tgrpo.runtime.status import Bottleneck, Queue, bottleneck, queues_of


class PoolWorker(Record):
    """What an operator is shown of a worker."""

    id: str
    role: str
    version: str
    slots: int
    busy: int  # slots
    rate: float  # results a second
    done: int
    errors: int
    last_error: str
    problem: str  # why some run gives it no jobs


class PoolQueue(Queue):
    """One role's jobs, of all runs."""

    queued_by_kind: dict[str, int]


class Pool(Record):
    """What `tgrpo status` shows without a run."""

    workers: list[PoolWorker]
    runs: list[RunInfo]
    queues: dict[str, PoolQueue]  # by role. Workers that no run can use are left out
    bottleneck: Bottleneck


async def read_pool(redis: Redis) -> Pool:
    return pool_of(await roster.live(redis, WorkerInfo), await roster.live(redis, RunInfo))


def pool_of(workers: list[WorkerInfo], runs: list[RunInfo]) -> Pool:
    backlogs = [(kind, backlog) for run in runs for kind, backlog in run.jobs.items()]
    usable = [worker for worker in workers if not runs or any(not _problem(worker, [run]) for run in runs)]
    queues = queues_of(usable, [backlog for _, backlog in backlogs])
    unsent, sent = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for kind, backlog in backlogs:
        unsent[backlog.role, kind] += backlog.unsent
        sent[backlog.role, kind] += backlog.sent

    def by_kind(role: str) -> dict[str, int]:
        """Those that wait inside a worker are shared out by how many of each kind were sent."""
        kinds = [key for key in sent if key[0] == role]
        without_a_slot = 1 - queues[role].running / (sum(sent[key] for key in kinds) or 1)
        return {key[1]: unsent[key] + round(sent[key] * without_a_slot) for key in sorted(kinds)}

    shown = set(PoolWorker.model_fields)
    in_use = {role: queue for role, queue in queues.items() if queue.queued + queue.running + queue.parked}
    return Pool(
        workers=[
            PoolWorker(
                **worker.model_dump(include=shown) | {"busy": min(worker.busy, worker.slots)},
                problem=_problem(worker, runs),
            )
            for worker in sorted(workers, key=lambda worker: worker.role)
        ],
        runs=sorted(runs, key=lambda run: run.name),
        queues={role: PoolQueue(**dict(queue), queued_by_kind=by_kind(role)) for role, queue in queues.items()},
        bottleneck=bottleneck(in_use, usable),
    )


def _problem(worker: WorkerInfo, runs: list[RunInfo]) -> str:
    if worker.version not in (versions := sorted({run.version for run in runs}) or [__version__]):
        return f"It runs tgrpo {worker.version}, not {' or '.join(versions)}. Restart it on the same version."
    return next((f"{run.name} has set it aside. {why}" for run in runs if (why := run.set_aside.get(worker.id))), "")
