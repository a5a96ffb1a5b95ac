"""Rate limits and pauses, shared by every worker on one Redis."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from redis.asyncio import Redis

from tgrpo.errors import Abandoned
from tgrpo.queue.leases import patiently
from tgrpo.queue.wire import PREFIX, RunKeys

# The key holds the earliest time for the next request, in microseconds of Redis's clock.
_NOW_AND_NEXT = """
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local next = tonumber(redis.call('GET', KEYS[1]) or 0)
local function hold(until_time)
    redis.call('SET', KEYS[1], string.format('%d', until_time), 'PX', math.ceil((until_time - now) / 1000) + 1000)
end
"""
_TAKE = f"""
if redis.call('EXISTS', KEYS[2]) == 0 then return -1 end
{_NOW_AND_NEXT}
if next > now then return next - now end
if tonumber(ARGV[1]) > 0 then hold(now + ARGV[1]) end
return 0
"""
_PAUSE = f"{_NOW_AND_NEXT} hold(math.max(next, now + ARGV[1]))"


class Limits:
    """Decides when the next request to each service may go out."""

    def __init__(self, redis: Redis, per_minute: Mapping[str, float]) -> None:
        self._take, self._pause = redis.register_script(_TAKE), redis.register_script(_PAUSE)
        self._gaps = {service: round(60e6 / rate) for service, rate in per_minute.items() if rate}
        self._lines: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.waiting: Counter[str] = Counter()

    async def admit(self, service: str, run: str, wanted: Callable[[], bool]) -> None:
        """Returns when a request may go out. Requests are spaced evenly, with no bursts."""

        async def seconds_to_wait() -> float:
            keys, gap = [f"{PREFIX}:limit:{service}", RunKeys(run).alive], self._gaps.get(service, 0)
            wait = await patiently(lambda: self._take(keys, [gap])) if wanted() else -1
            if wait < 0:
                raise Abandoned
            return float(wait) / 1e6

        if not self.waiting[service] and not await seconds_to_wait():
            return
        self.waiting[service] += 1
        try:
            async with self._lines[service]:  # only the first in line asks Redis
                while wait := await seconds_to_wait():  # noqa: ASYNC110 - the event is in another process
                    await asyncio.sleep(min(wait, 1))
        finally:
            self.waiting[service] -= 1

    async def pause(self, service: str, seconds: float) -> None:
        await patiently(lambda: self._pause([f"{PREFIX}:limit:{service}"], [round(seconds * 1e6)]))
