"""The list of live workers. Each announces itself once a second, and drops off the list when it stops."""

from redis.asyncio import Redis

from tgrpo.runtime.queue.wire import PREFIX, WorkerCard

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
