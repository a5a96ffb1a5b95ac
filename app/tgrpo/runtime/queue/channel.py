"""A coordinator's side of Redis: send deliveries, see where they are, and collect reports."""

import itertools
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

import orjson
from redis.asyncio import Redis

from tgrpo.core.chunks import chunks_by_size
from tgrpo.core.errors import Stopped
from tgrpo.core.schema import Record, Usage
from tgrpo.core.text import valid_text
from tgrpo.runtime.calls import Timing
from tgrpo.runtime.queue import broker, roster
from tgrpo.runtime.queue.budgets import Budget
from tgrpo.runtime.queue.payloads import PIECE_BYTES, Packer, Payload
from tgrpo.runtime.queue.pending import Pending
from tgrpo.runtime.queue.recount import Recount
from tgrpo.runtime.queue.wire import JOURNALLED, KEEP_SECONDS, REPORTED, Delivery, InboxEntry, Report, RunInfo, RunKeys

Location = Literal["queued", "running", "missing"]
Packed = tuple[Pending, Payload]
_LOCATIONS: dict[int, Location] = {0: "missing", 1: "queued", 2: "running"}

_LOCATE = """
local places = {}
for i = 1, #ARGV, 3 do
    local running = redis.call('EXISTS', ARGV[i]) == 1
    table.insert(places, running and 2 or redis.call('ZSCORE', ARGV[i + 1], ARGV[i + 2]) and 1 or 0)
end
return places
"""

# Until now the REPORTED lease has kept any other delivery of the job from starting. From now on, `wanted` does.
_ACKNOWLEDGE = f"""
local inbox, wanted, receipts = unpack(KEYS)
for i = 2, #ARGV, 3 do
    redis.call('XDEL', inbox, ARGV[i])
    if redis.call('HEXISTS', receipts, ARGV[i + 2]) == 1 then
        redis.call('HSET', receipts, ARGV[i + 2], '{JOURNALLED}')
    end
    if ARGV[i + 1] ~= '' then
        local lease = ARGV[1] .. ARGV[i + 1]
        redis.call('HDEL', wanted, ARGV[i + 1])
        if redis.call('GET', lease) == '{REPORTED}' then redis.call('DEL', lease) end
    end
end
"""


class RunChannel:
    """One run's keys in Redis, as its coordinator uses them."""

    def __init__(self, redis: Redis, run: str, name: str, spec: Record, timing: Timing, budget: Budget) -> None:
        """`spec` is all that workers' handlers are told of the run, beside each job's own request."""
        self.redis, self.run, self.timing, self.packer = redis, run, timing, Packer(redis, run)
        self._keys, self._budget = RunKeys(run), budget
        self.name, parts = valid_text(name), (part.model_dump_json() for part in (timing, budget, spec))
        self._settings_json = "\n".join([orjson.dumps(self.name).decode(), *parts])
        self._lifetime = int(timing.lease_seconds * 500)
        self._session, self._opened = uuid.uuid4().hex, False
        self._ids = (f"{self._session[:12]}-{number:09}" for number in itertools.count())
        self._locate, self._acknowledge = redis.register_script(_LOCATE), redis.register_script(_ACKNOWLEDGE)
        self.recount = Recount(redis, run, self._session, timing.lease_seconds)

    async def sync_budget(
        self, holders: Collection[str], spend: Callable[[], Mapping[str, Usage]], *, is_stopping: bool = False
    ) -> None:
        """Brings the budget's totals up to the journal's `spend`, after a recount if Redis has lost them."""
        await self.recount.advance(holders, lambda: self._counted(spend()), is_stopping=is_stopping)

    def _counted(self, spend: Mapping[str, Usage]) -> list[float]:
        amounts = zip(self._budget.amounts(spend), self._budget.limits, strict=True)
        return [amount if limit else 0 for amount, limit in amounts]

    async def stay_alive(self) -> None:
        """Says that the coordinator lives.

        Workers start the run's jobs, and make its paid calls, only for a short while after this.
        """
        pipeline = self.redis.pipeline()
        pipeline.get(self._keys.alive)
        pipeline.set(self._keys.alive, self._session, px=self._lifetime)
        pipeline.set(self._keys.spec, self._settings_json, ex=KEEP_SECONDS)
        before, *_ = await pipeline.execute()
        if self._opened and before not in (None, self._session.encode()):
            raise Stopped("A copy of this run folder is being coordinated on the same Redis. Stop one of the two.")
        self._opened = True

    async def close(self) -> None:
        """Tells workers to start nothing more."""
        await self.redis.delete(self._keys.alive, self._keys.spec, self._keys.wanted)
        await roster.withdraw(self.redis, RunInfo, self.run)
        await self.packer.sweep(everything=True)

    async def forget_budget(self) -> None:
        totals = self._keys.budget(self._session)
        await self.redis.delete(totals, f"{totals}:calls", f"{totals}:swept", self._keys.recount)

    async def send(self, bundles: Mapping[str, Sequence[Packed]]) -> None:
        """Sends each worker its jobs, after the values that they refer to."""
        await self.packer.upload(payload for bundle in bundles.values() for _, payload in bundle)
        pipeline = self.redis.pipeline()
        for worker, bundle in bundles.items():
            for part in chunks_by_size(bundle, lambda packed: len(packed[0].job) + len(packed[1].json), PIECE_BYTES):
                name = next(self._ids)
                for pending, _ in part:
                    pending.delivery = name
                    if pending.revoked:  # the silent worker still renews its lease, until it finds another holder
                        pipeline.set(self._keys.lease(pending.job), name, px=2 * self._lifetime)
                jobs = [(pending.job, pending.route.kind, orjson.Fragment(payload.json)) for pending, payload in part]
                pipeline.hset(self._keys.wanted, mapping={pending.job: name for pending, _ in part})
                broker.enqueue(pipeline, worker, Delivery(name, self.run, self.timing.lease_seconds, jobs))
        pipeline.expire(self._keys.wanted, KEEP_SECONDS)
        await pipeline.execute()

    async def recall(self, jobs: Sequence[str]) -> None:
        """Keeps workers from taking these jobs. One that a worker already holds goes on."""
        await self.redis.hdel(self._keys.wanted, *jobs)  # type: ignore[misc]

    async def locate(self, sent: Sequence[Pending]) -> list[Location]:
        facts = [(self._keys.lease(each.job), broker.queue_name(each.worker), each.delivery) for each in sent]
        return [_LOCATIONS[code] for code in await self._locate([], [value for fact in facts for value in fact])]

    async def collect(self, wait_seconds: float) -> list[InboxEntry]:
        """Returns the oldest reports. They stay in Redis until acknowledged."""
        streams = await self.redis.xread({self._keys.inbox: "0"}, count=128, block=int(wait_seconds * 1000) or None)
        found = streams[0][1] if streams else []
        return [InboxEntry(place, Report.model_validate_json(data[b"head"]), data[b"body"]) for place, data in found]

    async def acknowledge(self, entries: Sequence[InboxEntry]) -> None:
        arguments: list[bytes | str] = [self._keys.lease("")]
        for entry in entries:
            arguments += [entry.position, entry.report.job if entry.report.is_final else "", entry.report.receipt]
        await self._acknowledge([self._keys.inbox, self._keys.wanted, self._keys.receipts], arguments)
