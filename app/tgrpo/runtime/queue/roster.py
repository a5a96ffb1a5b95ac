"""The lists of live workers and runs. Each announces itself once a second, and drops off its list when it stops."""

from typing import Any, TypeVar

import orjson
from pydantic import ValidationError
from redis.asyncio import Redis

from tgrpo.core.values import dig
from tgrpo.runtime.queue.wire import PREFIX, RunInfo, WorkerInfo

Info = TypeVar("Info", WorkerInfo, RunInfo)
BEAT_SECONDS = 1
LAPSE_SECONDS = 5 * BEAT_SECONDS
_ROSTERS = {WorkerInfo: f"{PREFIX}:workers", RunInfo: f"{PREFIX}:runs"}
_LIST = """
local announcements = {}
for _, key in ipairs(redis.call('SMEMBERS', KEYS[1])) do
    local announcement = redis.call('GET', key)
    if announcement then table.insert(announcements, announcement) else redis.call('SREM', KEYS[1], key) end
end
return announcements
"""


async def announce(redis: Redis, announcement: WorkerInfo | RunInfo) -> None:
    roster = _ROSTERS[type(announcement)]
    pipeline = redis.pipeline()
    pipeline.set(key := f"{roster}:{announcement.id}", announcement.model_dump_json(), ex=LAPSE_SECONDS)
    pipeline.sadd(roster, key)
    await pipeline.execute()


async def withdraw(redis: Redis, kind: type[Info], name: str) -> None:
    roster, pipeline = _ROSTERS[kind], redis.pipeline()
    pipeline.delete(key := f"{roster}:{name}")
    pipeline.srem(roster, key)
    await pipeline.execute()


async def live(redis: Redis, kind: type[Info]) -> list[Info]:
    found = await redis.register_script(_LIST)([_ROSTERS[kind]])
    return sorted((_read(kind, orjson.loads(announcement)) for announcement in found), key=lambda info: info.id)


def _read(kind: type[Info], fields: dict[str, Any]) -> Info:
    """Another version may announce itself in another way. What cannot be read of it is left out."""
    fields = {"id": "unknown", "version": dig(fields, "capabilities", "version") or "unknown"} | fields
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        unreadable = {problem["loc"][0] for problem in error.errors()} - {"id"}
        return kind.model_validate({name: value for name, value in fields.items() if name not in unreadable})
