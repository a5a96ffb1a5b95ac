"""A worker's side of a job in Redis: claim it, renew the lease, report."""

import asyncio
from typing import Any

from tgrpo.runtime.queue.scripts import Scripts
from tgrpo.runtime.queue.wire import KEEP_SECONDS, REPORTED, Delivery, Report, RunKeys

_CLAIM = """
local alive, wanted, spec = unpack(KEYS)
local delivery, milliseconds, known_session, leases = unpack(ARGV, 1, 4)
local session = redis.call('GET', alive)
if not session then return nil end
local claimed = {}
for i = 5, #ARGV do
    if redis.call('HGET', wanted, ARGV[i]) == delivery
        and (redis.call('SET', leases .. ARGV[i], delivery, 'NX', 'PX', milliseconds)
            or redis.call('GET', leases .. ARGV[i]) == delivery) then  -- it was taken from a silent worker
        redis.call('HDEL', wanted, ARGV[i])
        table.insert(claimed, i - 5)
    end
end
return {claimed, session, session ~= known_session and redis.call('GET', spec) or ''}
"""

# Also restores a lease that Redis lost, so that a live job is not sent out again.
_RENEW = """
local delivery, milliseconds, leases = unpack(ARGV, 1, 3)
local taken_over = {}
for i = 4, #ARGV do
    local holder = redis.call('GET', leases .. ARGV[i])
    if holder and holder ~= delivery then
        table.insert(taken_over, ARGV[i])
    else
        redis.call('SET', leases .. ARGV[i], delivery, 'PX', milliseconds)
    end
end
return {taken_over, redis.call('EXISTS', KEYS[1])}
"""

_REPORT = f"""
local inbox, lease, alive, receipts = unpack(KEYS)
local head, body, delivery, final, receipt = unpack(ARGV)
redis.call('XADD', inbox, '*', 'head', head, 'body', body)
redis.call('EXPIRE', inbox, {KEEP_SECONDS})
if receipt ~= '' then
    redis.call('HSET', receipts, receipt, 'sent')
    redis.call('EXPIRE', receipts, {KEEP_SECONDS})
end
local holder = redis.call('GET', lease)
if final == '1' and (not holder or holder == delivery) then
    redis.call('SET', lease, '{REPORTED}', 'EX', {KEEP_SECONDS})
end
return redis.call('EXISTS', alive)
"""


def send_report(scripts: Scripts, keys: RunKeys, report: Report, body: str) -> asyncio.Future[Any]:
    """Puts a report in the run's inbox. The result to come says whether the run is alive."""
    receipt = report.receipt if report.usage else ""
    arguments = [report.model_dump_json(), body, report.delivery, str(int(report.is_final)), receipt]
    return scripts.run(_REPORT, [keys.inbox, keys.lease(report.job), keys.alive, keys.receipts], arguments)


class Leases:
    """A worker's hold on the jobs of one delivery."""

    def __init__(self, scripts: Scripts, delivery: Delivery) -> None:
        self.held: set[str] = set()
        self.run_is_alive = True  # as last seen
        self.run, self.delivery = delivery.run, delivery.id
        self._scripts, self._keys, self._seconds = scripts, RunKeys(delivery.run), delivery.lease_seconds

    async def claim(self, jobs: list[str], known_session: str) -> tuple[str, bytes]:
        """Takes the jobs, and returns the coordinator's session and, if that is not the known one, the run's spec.

        It leaves a job whose run has stopped, which has gone out again since, or which is running elsewhere.
        """
        keys = self._keys
        arguments = [self.delivery, str(int(self._seconds * 1000)), known_session, keys.lease(""), *jobs]
        found = await self._scripts.run(_CLAIM, [keys.alive, keys.wanted, keys.spec], arguments)
        claimed, session, spec = found or ([], b"", b"")
        self.held = {jobs[index] for index in claimed}
        return session.decode(), spec

    async def keep(self) -> None:
        """Renews the leases for as long as any is held. A job that another delivery has taken over is let go."""
        while True:
            await asyncio.sleep(self._seconds / 4)
            arguments = [self.delivery, str(int(self._seconds * 1000)), self._keys.lease(""), *self.held]
            taken_over, self.run_is_alive = await self._scripts.run(_RENEW, [self._keys.alive], arguments)
            self.held -= {job.decode() for job in taken_over}

    async def report(self, report: Report, body: str) -> None:
        if report.is_final:
            self.held.discard(report.job)
        self.run_is_alive = await send_report(self._scripts, self._keys, report, body)
