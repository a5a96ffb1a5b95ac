"""What a worker has spent for a run, kept until the run's journal is known to have it.

Redis may lose a report before the coordinator has read it. So the worker holds on to each report of spend until its
receipt comes back, and sends it again if it is gone. The worker also answers the coordinator's recount.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from tgrpo.runtime.queue.leases import send_report
from tgrpo.runtime.queue.scripts import Scripts
from tgrpo.runtime.queue.wire import JOURNALLED, KEEP_SECONDS, RECOUNT, TRANSIT_SECONDS, Report, RunKeys

CHECK_SECONDS = 0.25
_IDLE_SECONDS = 30  # for which a stopped run is remembered, once all its spend is confirmed
_LOST, _WAITING, _KEPT = range(3)

# A worker's entry is the recount that it answers or, while it owes a report, when that claim lapses.
_CHECK = f"""
local answers, receipts, inbox, alive = unpack(KEYS)
local worker, answer, owes_for = unpack(ARGV, 1, 3)
local states, inbox_has_reports = {{}}, redis.call('XLEN', inbox) > 0
local recount = redis.call('HGET', answers, '{RECOUNT}')
if owes_for == '' and answer ~= recount then
    redis.call('HDEL', answers, worker)
else
    redis.call('HSET', answers, worker, owes_for == '' and answer or redis.call('TIME')[1] + owes_for)
    redis.call('EXPIRE', answers, {KEEP_SECONDS})
end
for i = 4, #ARGV do
    local state = redis.call('HGET', receipts, ARGV[i])
    if state == '{JOURNALLED}' then redis.call('HDEL', receipts, ARGV[i]) end
    table.insert(states, state == '{JOURNALLED}' and {_KEPT} or state and inbox_has_reports and {_WAITING} or {_LOST})
end
return {{states, recount or '', redis.call('EXISTS', alive)}}
"""


class UnconfirmedSpend:
    """One worker's spend for one run that may not be in the journal yet."""

    def __init__(self, scripts: Scripts, run: str, worker: str, lease_seconds: float) -> None:
        self.calls: set[str] = set()  # in flight
        self.unreported: set[Callable[[], Awaitable[None]]] = set()  # each reports what a running job has spent
        self._scripts, self._keys, self._worker = scripts, RunKeys(run), worker
        self._lease_seconds = lease_seconds
        self._reports: dict[str, tuple[Report, str]] = {}  # by receipt
        self._recount = b""
        self._last_alive = time.monotonic()

    @property
    def owes(self) -> bool:
        return bool(self.calls or self.unreported or self._reports)

    @property
    def is_stale(self) -> bool:
        """Whether the run has been stopped for so long that this can be dropped."""
        return time.monotonic() - self._last_alive > (TRANSIT_SECONDS if self.owes else _IDLE_SECONDS)

    def hold(self, report: Report, body: str) -> None:
        """Keeps a copy of a report of spend. Only a result is still true later, so of others only the spend is kept."""
        if report.usage:
            spend_alone = report.model_copy(update={"outcome": "spent"}), ""
            self._reports[report.receipt] = (report, body) if report.outcome == "done" else spend_alone

    async def check(self) -> None:
        """Reports new spend, sends again what Redis has lost, and says whether anything is still owed."""
        await asyncio.gather(*(report() for report in list(self.unreported)))
        keys, receipts = self._keys, list(self._reports)
        states, self._recount, is_alive = await self._scripts.run(
            _CHECK,
            [keys.recount, keys.receipts, keys.inbox, keys.alive],
            [self._worker, self._recount, self._lease_seconds + 1 if self.owes else "", *receipts],
        )
        self._last_alive = time.monotonic() if is_alive else self._last_alive
        lost = []
        for receipt, state in zip(receipts, states, strict=True):
            if state == _KEPT:
                del self._reports[receipt]
            elif state == _LOST:
                lost.append(send_report(self._scripts, keys, *self._reports[receipt]))
        await asyncio.gather(*lost)
