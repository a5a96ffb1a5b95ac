"""Which workers are alive, and whether they can serve a run."""

from collections.abc import Sequence
from typing import Any

from redis.asyncio import Redis

from tgrpo.jobs.kinds import Kind
from tgrpo.queue.wire import PREFIX, WorkerCard
from tgrpo.settings.config import Config
from tgrpo.settings.requirements import lacks

BEAT_SECONDS = 1
_ROSTER = f"{PREFIX}:workers"
_LIST = """
local cards = {}
for _, key in ipairs(redis.call('SMEMBERS', KEYS[1])) do
    local card = redis.call('GET', key)
    if card then table.insert(cards, card) else redis.call('SREM', KEYS[1], key) end
end
return cards
"""


async def announce(redis: Redis, card: WorkerCard) -> None:
    key = f"{_ROSTER}:{card.id}"
    pipeline = redis.pipeline()
    pipeline.set(key, card.model_dump_json(), ex=5 * BEAT_SECONDS)
    pipeline.sadd(_ROSTER, key)
    await pipeline.execute()


async def withdraw(redis: Redis, worker_id: str) -> None:
    await redis.delete(f"{_ROSTER}:{worker_id}")


async def live_workers(redis: Redis) -> list[WorkerCard]:
    return [WorkerCard.model_validate_json(card) for card in await redis.register_script(_LIST)([_ROSTER])]


def unfit_roles(workers: Sequence[WorkerCard], kinds: Sequence[Kind[Any, Any]], config: Config) -> list[str]:
    """What is missing in each role that has workers, but none that could serve these kinds of job."""
    problems = []
    for kind in kinds:
        missing = [lacks(worker.equipment, config, kind.needs) for worker in workers if worker.role == kind.role]
        if all(missing):
            problems += [f"{kind.role} worker: {problem}" for each in missing for problem in each]
    return list(dict.fromkeys(problems))
