"""The search and page cache, shared by every worker and run on one Redis."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

from redis.asyncio import Redis

from tgrpo.queue.leases import patiently
from tgrpo.queue.wire import PREFIX, REDIS_DOWN
from tgrpo.settings.config import ToolSettings
from tgrpo.tasks.observations import Observation

_INDEX = f"{PREFIX}:cache"
_TURN_MILLISECONDS = 6000
_FAILURE_SECONDS = 60  # long enough for a group's rollouts to share, short enough for a page to come back

_LOOK = """
local entry = redis.call('GET', KEYS[1])
if entry then return entry end
local holder = redis.call('GET', KEYS[2])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
return 1
"""
_STORE = """
local entry, index = unpack(KEYS)
local value, seconds, now, most = unpack(ARGV)
redis.call('SET', entry, value, 'EX', seconds)
redis.call('ZADD', index, now + seconds, entry)
redis.call('ZREMRANGEBYSCORE', index, '-inf', now)
local extra = redis.call('ZCARD', index) - most
if extra > 0 then
    local oldest = redis.call('ZPOPMIN', index, extra)
    for i = 1, #oldest, 2 do redis.call('DEL', oldest[i]) end
end
"""


class ToolCache:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._look, self._store = redis.register_script(_LOOK), redis.register_script(_STORE)

    async def get(self, name: str, settings: ToolSettings, fetch: Callable[[], Awaitable[Observation]]) -> Observation:
        """Of equal requests in flight, one holds the turn and fetches. If it dies, the turn lapses to another."""
        if not settings.cache_seconds:
            return await fetch()
        entry, turn, me = f"{_INDEX}:{name}", f"{_INDEX}:{name}:turn", uuid.uuid4().hex

        async def look() -> bytes | int:
            found: bytes | int = await patiently(lambda: self._look([entry, turn], [me, _TURN_MILLISECONDS]))
            return found

        async def hold_turn() -> None:
            while True:
                await asyncio.sleep(_TURN_MILLISECONDS / 3000)
                await look()

        while (found := await look()) == 0:  # noqa: ASYNC110 - the event is in another process
            await asyncio.sleep(0.05)
        if isinstance(found, bytes):
            return Observation.model_validate_json(found)
        holding = asyncio.create_task(hold_turn())
        try:
            observation = await fetch()
            seconds = min(settings.cache_seconds, _FAILURE_SECONDS) if observation.failed else settings.cache_seconds
            with suppress(*REDIS_DOWN):
                stored = [observation.model_dump_json(), str(seconds), str(time.time()), str(settings.cache_entries)]
                await self._store([entry, _INDEX], stored)
            return observation
        finally:
            holding.cancel()
            with suppress(*REDIS_DOWN):
                await self._redis.delete(turn)
