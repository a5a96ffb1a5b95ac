"""A budget that all workers draw on: each reserves before a call, and settles after it."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from tgrpo.core.errors import Abandoned, TgrpoError
from tgrpo.core.schema import Rates, Record, Usage
from tgrpo.runtime.calls import CallAttempt
from tgrpo.runtime.queue.scripts import Scripts
from tgrpo.runtime.queue.wire import KEEP_SECONDS, RunKeys

_RESERVED, _WAIT, _OVER, _STOPPED = range(4)

# The hash has `spent`, `reserved` and `presumed` for each of the budget's three measures, which are numbered 1 to 3.
# What is presumed was reserved by workers that died. Nothing is reserved until the coordinator has set `open`.
# Amounts travel as three numbers with spaces between, since some builds of Redis 6.0 give scripts no JSON.
_COMMON = """
local totals, calls = KEYS[1], KEYS[1] .. ':calls'
local function total(name, measure) return tonumber(redis.call('HGET', totals, name .. measure)) or 0 end
local function add(name, amounts, sign)
    for measure = 1, 3 do
        redis.call('HSET', totals, name .. measure, total(name, measure) + sign * amounts[measure])
    end
end
local function numbers(text) return {tonumber(text:match('^%S+')), tonumber(text:match('^%S+ (%S+)')),
    tonumber(text:match('^%S+ %S+ (%S+)'))} end
local function release(call)
    local held = redis.call('HGET', calls, call)
    if not held then return nil end
    local amounts = numbers(held)
    redis.call('HDEL', calls, call)
    add('reserved', amounts, -1)
    return amounts
end
"""

# A call is refused if its input alone would pass the budget. It waits if, with all in flight, its output might.
_RESERVE = f"""{_COMMON}
local call, holder = ARGV[1], ARGV[2]
local limits, least, most = numbers(ARGV[3]), numbers(ARGV[4]), numbers(ARGV[5])
if redis.call('GET', KEYS[2]) ~= ARGV[6] then return {_STOPPED} end
if redis.call('HGET', totals, 'open') ~= '1' then return {_WAIT} end
release(call)
if redis.call('SET', totals .. ':swept', 1, 'NX', 'PX', 1000) then
    local all = redis.call('HGETALL', calls)
    for i = 1, #all, 2 do
        local delivery, lease = string.match(all[i + 1], '^%S+ %S+ %S+ (%S+) (.*)')
        -- The service has probably billed the call of a worker that died.
        if redis.call('GET', lease) ~= delivery then add('presumed', release(all[i]), 1) end
    end
end
local verdict = {_RESERVED}
for measure = 1, 3 do
    local used = total('spent', measure) + total('presumed', measure)
    local room = limits[measure] * (1 + 1e-9) - used
    if limits[measure] > 0 and most[measure] > 0 then
        if least[measure] > room or used >= limits[measure] then return {_OVER} end
        if total('reserved', measure) + most[measure] > room and redis.call('EXISTS', calls) == 1 then
            verdict = {_WAIT}
        end
    end
end
if verdict == {_RESERVED} then
    redis.call('HSET', calls, call, ARGV[5] .. ' ' .. holder)
    redis.call('EXPIRE', calls, {KEEP_SECONDS})
    add('reserved', most, 1)
end
return verdict
"""

# A call whose reservation is gone is already presumed spent, or will be counted by a recount.
_SETTLE = f"""{_COMMON}
if release(ARGV[1]) then add('spent', numbers(ARGV[2]), 1) end
"""

# The journal knows what earlier sessions spent, and what Redis has lost. Totals that are lost anew stay closed.
OPEN = f"""{_COMMON}
if redis.call('EXISTS', totals) == 0 then return end
for measure = 1, 3 do
    for name, known in pairs({{spent = ARGV[measure], presumed = ARGV[measure + 3]}}) do
        redis.call('HSET', totals, name .. measure, math.max(total(name, measure), tonumber(known)))
    end
end
redis.call('HSET', totals, 'open', 1)
"""


class Budget(Record):
    """The most that may be spent, in calls, tokens and money. A zero is no limit."""

    limits: tuple[float, float, float] = (0, 0, 0)
    prices: dict[str, Rates] = {}  # by service

    def amounts(self, spend: Mapping[str, Usage]) -> list[float]:
        """Returns spend in calls, tokens and money."""
        calls = tokens = cost = 0.0
        for service, usage in spend.items():
            calls, tokens = calls + usage.calls, tokens + usage.input_tokens + usage.output_tokens
            cost += usage.cost(self.prices.get(service, Rates()))
        return [calls, tokens, cost]


class OverBudget(TgrpoError):
    """The budget has no room for a call."""

    def __init__(self, needed: Mapping[str, Usage]) -> None:
        super().__init__("The budget has no room for the next call.")
        self.needed = dict(needed)


def _spaced(amounts: Iterable[float]) -> str:
    return " ".join(map(str, amounts))


class Account:
    """A worker's access to the budget of one coordinator's session."""

    def __init__(self, scripts: Scripts, run: str, session: str, budget: Budget) -> None:
        self._scripts, self._session, self._budget = scripts, session, budget
        self._keys = [RunKeys(run).budget(session), RunKeys(run).alive]
        self._line = asyncio.Lock()

    async def reserve(self, call: CallAttempt, holder: str, is_wanted: Callable[[], bool]) -> None:
        if not any(self._budget.limits):
            return
        least = {call.service: call.estimate.model_copy(update={"output_tokens": 0})}
        amounts = [self._budget.limits, *map(self._budget.amounts, (least, {call.service: call.estimate}))]
        ask = partial(self._scripts.run, _RESERVE, self._keys, [call.id, holder, *map(_spaced, amounts), self._session])
        if (verdict := _WAIT if self._line.locked() else await ask()) == _WAIT:
            async with self._line:  # only the first in line asks Redis
                while (verdict := await ask() if is_wanted() else _STOPPED) == _WAIT:  # noqa: ASYNC110 - the event is in another process
                    await asyncio.sleep(0.02)
        if verdict != _RESERVED:
            raise OverBudget(least) if verdict == _OVER else Abandoned

    def settle(self, call: CallAttempt) -> None:
        if any(self._budget.limits):
            self._scripts.run(_SETTLE, self._keys, [call.id, _spaced(self._budget.amounts(call.billed))])
