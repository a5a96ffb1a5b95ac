"""A worker's side of a job in Redis: claim it, renew the lease, report."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from redis.asyncio import Redis

from tgrpo.queue.broker import queue_name
from tgrpo.queue.wire import KEEP_SECONDS, REDIS_DOWN, REPORTED, Delivery, Report, RunKeys

T = TypeVar("T")

_CLAIM = """
local alive, wanted, lease, queue, spec = unpack(KEYS)
local job, delivery, milliseconds, known_session = unpack(ARGV)
redis.call('ZREM', queue, delivery)
local session = redis.call('GET', alive)
if not session or redis.call('HGET', wanted, job) ~= delivery then return nil end
if not redis.call('SET', lease, delivery, 'NX', 'PX', milliseconds) then return nil end
redis.call('HDEL', wanted, job)
return {session, session == known_session and '' or redis.call('GET', spec)}
"""

# Also restores a lease that Redis lost, so that a live job is not sent out again.
_RENEW = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""

_REPORT = f"""
local inbox, lease = unpack(KEYS)
local head, body, delivery, final = unpack(ARGV)
redis.call('XADD', inbox, '*', 'head', head, 'body', body)
redis.call('EXPIRE', inbox, {KEEP_SECONDS})
local holder = redis.call('GET', lease)
if final == '1' and (not holder or holder == delivery) then
    redis.call('SET', lease, '{REPORTED}', 'EX', {KEEP_SECONDS})
end
"""


async def patiently(command: Callable[[], Awaitable[T]]) -> T:
    """Waits out any loss of Redis: a worker may be holding a result that has been paid for."""
    while True:
        try:
            return await command()
        except REDIS_DOWN:
            await asyncio.sleep(0.25)


class Leases:
    """The commands by which a worker takes, keeps and ends its hold on a job."""

    def __init__(self, redis: Redis, role: str) -> None:
        self._role = role
        self._claim, self._renew, self._report = map(redis.register_script, (_CLAIM, _RENEW, _REPORT))

    async def claim(self, delivery: Delivery, known_session: str) -> tuple[str, bytes] | None:
        """Takes a job, and returns the coordinator's session and, if that is not the known one, the run's spec.

        It returns None if the run has stopped, if this delivery has been superseded, or if the job is running
        elsewhere.
        """
        run = RunKeys(delivery.run)
        keys = [run.alive, run.wanted, run.lease(delivery.job), queue_name(self._role), run.spec]
        arguments = [delivery.job, delivery.id, _milliseconds(delivery), known_session]
        claimed = await patiently(lambda: self._claim(keys, arguments))
        return (claimed[0].decode(), claimed[1]) if claimed else None

    async def keep(self, delivery: Delivery) -> None:
        """Renews the lease until cancelled. Returns if another delivery has taken the job over."""
        keys, arguments = [RunKeys(delivery.run).lease(delivery.job)], [delivery.id, _milliseconds(delivery)]
        while True:
            await asyncio.sleep(delivery.lease_seconds / 4)
            if not await patiently(lambda: self._renew(keys, arguments)):
                return

    async def report(self, delivery: Delivery, report: Report, body: str = "") -> None:
        run = RunKeys(delivery.run)
        arguments = [report.model_dump_json(), body, delivery.id, str(int(report.outcome != "progress"))]
        await patiently(lambda: self._report([run.inbox, run.lease(delivery.job)], arguments))


def _milliseconds(delivery: Delivery) -> str:
    return str(int(delivery.lease_seconds * 1000))
