"""How a coordinator learns what was truly spent, when it starts and whenever Redis has lost its data.

Until the recount is over the budget is closed, so no paid call starts. Each worker answers once its calls in flight
have ended and all its spend is in the journal. The budget then opens at the journal's total.
"""

import time
import uuid
from collections.abc import Callable, Collection, Sequence

from redis.asyncio import Redis

from tgrpo.runtime.queue.budgets import OPEN
from tgrpo.runtime.queue.wire import KEEP_SECONDS, RECOUNT, RunKeys

_LEAST_PATIENCE = 5  # seconds that a silent worker gets to reconnect, if its lease is shorter
_GATHERING_SECONDS = 2  # for workers that served an earlier coordinator to speak up

# `alive` lapses within seconds, so its absence also gives away a Redis that has come back from an old snapshot.
_ADVANCE = f"""
local answers, totals, alive = unpack(KEYS)
local current, next, session = unpack(ARGV)
if redis.call('HGET', answers, '{RECOUNT}') ~= current or redis.call('EXISTS', totals) == 0
    or session ~= '' and redis.call('GET', alive) ~= session then
    redis.call('DEL', totals, totals .. ':calls')
    redis.call('HSET', totals, 'open', 0)
    redis.call('HSET', answers, '{RECOUNT}', next)
    current = next
end
redis.call('EXPIRE', answers, {KEEP_SECONDS})
redis.call('EXPIRE', totals, {KEEP_SECONDS})
local entries, now, answered, owing = redis.call('HGETALL', answers), tonumber(redis.call('TIME')[1]), {{}}, {{}}
for i = 1, #entries, 2 do
    if entries[i + 1] == current then table.insert(answered, entries[i])
    elseif (tonumber(entries[i + 1]) or 0) > now then table.insert(owing, entries[i])
    elseif tonumber(entries[i + 1]) then redis.call('HDEL', answers, entries[i]) end
end
return {{current, answered, owing,
    redis.call('HMGET', totals, 'presumed1', 'presumed2', 'presumed3', 'reserved1', 'reserved2', 'reserved3')}}
"""


class Recount:
    """Keeps one coordinator's budget totals in Redis in line with its journal."""

    def __init__(self, redis: Redis, run: str, session: str, lease_seconds: float) -> None:
        self.is_on = True
        self._redis, self._session, keys = redis, session, RunKeys(run)
        self._keys = [keys.recount, keys.budget(session), keys.alive]
        self._patience = max(lease_seconds, _LEAST_PATIENCE)
        self._name, self._began, self._is_the_first = "", 0.0, True
        self._awaited: set[str] = set()
        self._owing: set[str] = set()
        self._presumed, self._reserved = [0.0] * 3, [0.0] * 3  # as last seen

    async def advance(
        self, holders: Collection[str], spent: Callable[[], Sequence[float]], *, is_stopping: bool = False
    ) -> None:
        """Starts a recount if Redis has lost anything, and opens the budget once all have answered.

        `holders` are the workers that have jobs of this run, and `spent` gives the journal's totals.
        """
        arguments = [self._name, f"recount-{uuid.uuid4().hex}", "" if is_stopping else self._session]
        name, answered, owing, totals = await self._redis.eval(_ADVANCE, 3, *self._keys, *arguments)  # type: ignore[misc]
        if name.decode() != self._name:
            self._name, self._began, self.is_on = name.decode(), time.monotonic(), True
            self._awaited |= {*holders, *self._owing}
        self._owing = {worker.decode() for worker in owing}
        if self.is_on:
            waited, silent = time.monotonic() - self._began, self._awaited - {worker.decode() for worker in answered}
            is_gathering = self._is_the_first and not is_stopping and any(spent()) and waited < _GATHERING_SECONDS
            if owing or is_gathering or (silent and waited < self._patience):
                return
            if silent:  # it died with Redis, and any of the calls that were in flight may have been its own
                self._presumed = [sum(pair) for pair in zip(self._presumed, self._reserved, strict=True)]
            self.is_on, self._is_the_first, self._awaited, self._reserved = False, False, set(), [0.0] * 3
        else:
            amounts = [float(total or 0) for total in totals]
            self._presumed, self._reserved = list(map(max, self._presumed, amounts[:3])), amounts[3:]
        await self._redis.eval(OPEN, 1, self._keys[1], *map(str, (*spent(), *self._presumed)))  # type: ignore[misc]
