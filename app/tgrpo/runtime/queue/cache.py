"""A cache of text, such as searches and pages, shared by every worker and run on one Redis."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

from redis.asyncio import Redis

from tgrpo.runtime.queue.connections import REDIS_DOWN, patiently
from tgrpo.runtime.queue.wire import PREFIX

_INDEX = f"{PREFIX}:cache"
_LOCK_MILLISECONDS = 6000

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


class SharedCache:
    """Remembers texts by name, and lets only one caller at a time fetch each."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._look, self._store = redis.register_script(_LOOK), redis.register_script(_STORE)

    async def get(self, name: str, fetch: Callable[[], Awaitable[tuple[str, int]]], max_entries: int) -> str:
        """Returns the cached text, or calls `fetch`, which gives the text and how many seconds to keep it.

        Of equal requests in flight, one holds a lock and fetches. If it dies, the lock expires and another takes it.
        """
        entry, lock, me = f"{_INDEX}:{name}", f"{_INDEX}:{name}:lock", uuid.uuid4().hex

        async def look() -> bytes | int:
            found: bytes | int = await patiently(lambda: self._look([entry, lock], [me, _LOCK_MILLISECONDS]))
            return found

        async def renew_lock() -> None:
            while True:
                await asyncio.sleep(_LOCK_MILLISECONDS / 3000)
                await look()

        while (found := await look()) == 0:  # noqa: ASYNC110 - the event is in another process
            await asyncio.sleep(0.05)
        if isinstance(found, bytes):
            return found.decode()
        holding = asyncio.create_task(renew_lock())
        try:
            text, seconds = await fetch()
            with suppress(*REDIS_DOWN):
                if seconds:
                    await self._store([entry, _INDEX], [text, str(seconds), str(time.time()), str(max_entries)])
            return text
        finally:
            holding.cancel()
            with suppress(*REDIS_DOWN):
                await self._redis.delete(lock)
