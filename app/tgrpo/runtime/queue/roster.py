"""The list of live workers. Each announces itself once a second, and drops off the list when it stops."""

from redis.asyncio import Redis

from tgrpo.runtime.queue.wire import PREFIX, WorkerInfo

BEAT_SECONDS = 1
_ROSTER = f"{PREFIX}:workers"
_LIST = """
local announcements = {}
for _, key in ipairs(redis.call('SMEMBERS', KEYS[1])) do
    local announcement = redis.call('GET', key)
    if announcement then table.insert(announcements, announcement) else redis.call('SREM', KEYS[1], key) end
end
return announcements
"""


async def announce(redis: Redis, announcement: WorkerInfo) -> None:
    key = f"{_ROSTER}:{announcement.id}"
    pipeline = redis.pipeline()
    pipeline.set(key, announcement.model_dump_json(), ex=5 * BEAT_SECONDS)
    pipeline.sadd(_ROSTER, key)
    await pipeline.execute()


async def withdraw(redis: Redis, worker_id: str) -> None:
    await redis.delete(f"{_ROSTER}:{worker_id}")


async def live_workers(redis: Redis) -> list[WorkerInfo]:
    return [
        WorkerInfo.model_validate_json(announcement) for announcement in await redis.register_script(_LIST)([_ROSTER])
    ]
