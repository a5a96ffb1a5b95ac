"""How many calls each endpoint takes at once, and how often. Every worker on one Redis shares this.

An endpoint has no limit until it sends a 429. Each 429 lowers the limit by one, so that it comes to rest on the
number of calls that were accepted. After a round of successes it rises by one, and then by twice as much each round.
A 429 pauses everyone only if it says for how long, or if no other call was in flight.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from redis.asyncio import Redis

from tgrpo.core.errors import Abandoned
from tgrpo.runtime.calls import CallAttempt
from tgrpo.runtime.queue.connections import patiently
from tgrpo.runtime.queue.fair_semaphore import FairSemaphore
from tgrpo.runtime.queue.scripts import Scripts
from tgrpo.runtime.queue.wire import PREFIX, RunKeys

_MEMORY_SECONDS = 900  # after which an idle endpoint's limit is forgotten
_UNWANTED, _FULL = -1, -2

# `calls` names the lease and the delivery behind each call in flight. `line` holds the workers that wait for room,
# and a push to its `bell` list wakes one.
# Times are microseconds on Redis's clock.
_COMMON = f"""
local state, calls, line = KEYS[1], KEYS[1] .. ':calls', KEYS[1] .. ':line'
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local known = redis.call('HMGET', state, 'limit', 'paused_until', 'successes', 'step', 'refusing_since')
local limit, paused_until, successes = tonumber(known[1]), tonumber(known[2]) or 0, tonumber(known[3]) or 0
local step, refusing_since = tonumber(known[4]) or 1, tonumber(known[5])
local function whole(number) return string.format('%d', number) end
local function first_in_line()
    while true do
        local first = redis.call('ZRANGE', line, 0, 0)[1]
        if not first or redis.call('EXISTS', line .. ':' .. first) == 1 then return first end
        redis.call('ZREM', line, first)
    end
end
local function wake_the_next()
    local first = limit and redis.call('HLEN', calls) < limit and first_in_line()
    if first then
        redis.call('RPUSH', line .. ':bell:' .. first, 1)
        redis.call('EXPIRE', line .. ':bell:' .. first, 2)
    end
end
local function remember(...)
    redis.call('HSET', state, ...)
    redis.call('EXPIRE', state, {_MEMORY_SECONDS})
end
"""

_TAKE = f"""{_COMMON}
local call, holder, worker, gap, is_wanted = unpack(ARGV)
local pace, alive = KEYS[2], KEYS[3]
local wait = math.max(paused_until, tonumber(gap) > 0 and tonumber(redis.call('GET', pace)) or 0) - now
if is_wanted == '0' or redis.call('EXISTS', alive) == 0 then
    redis.call('ZREM', line, worker)
    wake_the_next()
    return {_UNWANTED}
end
if wait > 0 then return wait end
if limit then
    if redis.call('SET', state .. ':swept', 1, 'NX', 'PX', 1000) then  -- the calls of workers that have died
        local all = redis.call('HGETALL', calls)
        for i = 1, #all, 2 do
            local delivery, lease = string.match(all[i + 1], '(%S+) (.*)')
            if redis.call('GET', lease) ~= delivery then redis.call('HDEL', calls, all[i]) end
        end
    end
    if redis.call('HLEN', calls) >= limit or (first_in_line() or worker) ~= worker then
        redis.call('ZADD', line, 'NX', whole(now), worker)
        redis.call('EXPIRE', line, 60)
        redis.call('SET', line .. ':' .. worker, 1, 'PX', 1500)
        redis.call('DEL', line .. ':bell:' .. worker)
        return {_FULL}
    end
    redis.call('ZREM', line, worker)
end
redis.call('HSET', calls, call, holder)
redis.call('EXPIRE', calls, {_MEMORY_SECONDS})
if tonumber(gap) > 0 then redis.call('SET', pace, whole(now + gap), 'PX', math.ceil(gap / 1000) + 1000) end
wake_the_next()
return 0
"""

_END = f"""{_COMMON}
if redis.call('HDEL', calls, ARGV[1]) == 1 and limit and ARGV[2] == '1' then
    successes = successes + 1
    if successes >= math.max(limit, math.min(4 * limit, 12)) then
        limit, step, successes = math.min(limit + step, 100000), math.min(2 * step, 100000), 0
    end
    remember('limit', limit, 'step', step, 'successes', successes, 'refusing_since', '')
end
wake_the_next()
"""

_SLOW_DOWN = f"""{_COMMON}
local call, pause, unit = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local others = redis.call('HLEN', calls) - redis.call('HEXISTS', calls, call)
redis.call('HDEL', calls, call)
limit = math.max(1, limit and math.min(limit - 1, math.floor(1.5 * others)) or others)
-- Where trying for one more costs everyone a pause, it is tried less often.
successes = pause > 0 and step > 1 and -10 * limit or math.min(successes, 0)
refusing_since = refusing_since or now
if pause == 0 and others == 0 then pause = math.min(math.max(now - refusing_since, 2 * unit), 60 * unit) end
remember('limit', limit, 'step', 1, 'successes', math.max(successes, -10 * limit),
    'refusing_since', whole(refusing_since), 'paused_until', whole(math.max(paused_until, now + pause)))
wake_the_next()
return now - refusing_since
"""


def _key(call: CallAttempt) -> str:
    return f"{PREFIX}:limit:{call.endpoint}"


class Limits:
    """Decides when a worker's next request to each endpoint may go out."""

    def __init__(self, redis: Redis, scripts: Scripts, worker: str, per_minute: Mapping[str, float]) -> None:
        self._redis, self._scripts, self._worker = redis, scripts, worker
        self._gaps = {service: round(60e6 / rate) for service, rate in per_minute.items() if rate}
        self._lines: defaultdict[str, FairSemaphore] = defaultdict(lambda: FairSemaphore(1))
        self._in_line: Counter[str] = Counter()  # by endpoint
        self.waiting: Counter[str] = Counter()  # by service

    async def admit(self, call: CallAttempt, run: str, holder: str, is_wanted: Callable[[], bool]) -> None:
        """Returns when a request may go out. Under a rate limit, requests are spaced evenly, with no bursts."""
        keys = [_key(call), f"{PREFIX}:pace:{call.service}", RunKeys(run).alive]

        async def ask() -> int:
            arguments = [call.id, holder, self._worker, str(self._gaps.get(call.service, 0)), str(int(is_wanted()))]
            if (wait := await self._scripts.run(_TAKE, keys, arguments)) == _UNWANTED:
                raise Abandoned
            return int(wait)

        if not self._in_line[call.endpoint] and not await ask():
            return
        self._in_line[call.endpoint] += 1
        self.waiting[call.service] += 1
        try:
            async with self._lines[call.endpoint].acquire(run):  # only the first in line asks Redis
                while wait := await ask():
                    if wait == _FULL:
                        await patiently(
                            partial(self._redis.execute_command, "BLPOP", f"{keys[0]}:line:bell:{self._worker}", 1)
                        )
                    else:
                        await asyncio.sleep(min(wait / 1e6, 1))
        finally:
            self._in_line[call.endpoint] -= 1
            self.waiting[call.service] -= 1

    def end(self, call: CallAttempt) -> None:
        """Frees the call's place."""
        self._scripts.run(_END, [_key(call)], [call.id, int(call.has_succeeded)])

    async def slow_down(self, call: CallAttempt, retry_after: float, unit: float) -> float:
        """Notes a 429, and returns for how many seconds the endpoint has accepted nothing."""
        arguments = [call.id, str(round(retry_after * 1e6)), str(round(unit * 1e6))]
        return float(await self._scripts.run(_SLOW_DOWN, [_key(call)], arguments)) / 1e6
