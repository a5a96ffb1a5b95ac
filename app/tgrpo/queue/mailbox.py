"""A coordinator's side of Redis: send deliveries, see where they are, and collect reports."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from redis.asyncio import Redis

from tgrpo.errors import Stopped
from tgrpo.queue import broker
from tgrpo.queue.wire import KEEP_SECONDS, REPORTED, Delivery, Letter, Report, RunKeys
from tgrpo.schema import Record
from tgrpo.services.calls import Timing

Place = Literal["queued", "running", "missing"]
_PLACES: dict[int, Place] = {0: "missing", 1: "queued", 2: "running"}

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
local inbox, wanted = unpack(KEYS)
for i = 1, #ARGV, 3 do
    redis.call('XDEL', inbox, ARGV[i])
    if ARGV[i + 1] ~= '' then
        redis.call('HDEL', wanted, ARGV[i + 1])
        if redis.call('GET', ARGV[i + 2]) == '{REPORTED}' then redis.call('DEL', ARGV[i + 2]) end
    end
end
"""


@dataclass(frozen=True)
class Sent:
    """A delivery that is on its way to a worker."""

    job: str
    role: str
    delivery: str


class Mailbox:
    """One run's keys in Redis, as its coordinator uses them."""

    def __init__(self, redis: Redis, run: str, spec: Record, timing: Timing) -> None:
        """`spec` is all that workers are told of the run, beside each job's own request."""
        self.redis, self.run, self.timing = redis, run, timing
        self._keys, self._spec = RunKeys(run), timing.model_dump_json() + "\n" + spec.model_dump_json()
        self._lifetime = int(timing.lease_seconds * 500)
        self._session, self._opened = uuid.uuid4().hex, False
        self._locate, self._acknowledge = redis.register_script(_LOCATE), redis.register_script(_ACKNOWLEDGE)

    async def stay_alive(self) -> None:
        """Says that the coordinator lives.

        Workers start the run's jobs, and make its paid calls, only for a short while after this.
        """
        pipeline = self.redis.pipeline()
        pipeline.get(self._keys.alive)
        pipeline.set(self._keys.alive, self._session, px=self._lifetime)
        pipeline.set(self._keys.spec, self._spec, ex=KEEP_SECONDS)
        before, *_ = await pipeline.execute()
        if self._opened and before not in (None, self._session.encode()):
            raise Stopped("A copy of this run folder is being coordinated on the same Redis. Stop one of the two.")
        self._opened = True

    async def close(self, unwanted: Sequence[Sent]) -> None:
        await self.redis.delete(self._keys.alive, self._keys.spec, self._keys.wanted)
        await self.recall(unwanted)

    async def send(self, deliveries: Sequence[tuple[str, Delivery]]) -> None:
        pipeline = self.redis.pipeline()
        pipeline.hset(self._keys.wanted, mapping={delivery.job: delivery.id for _, delivery in deliveries})
        pipeline.expire(self._keys.wanted, KEEP_SECONDS)
        for role, delivery in deliveries:
            broker.enqueue(pipeline, role, delivery)
        for role in {role for role, _ in deliveries}:
            broker.ring(pipeline, role)
        await pipeline.execute()

    async def recall(self, deliveries: Sequence[Sent]) -> None:
        pipeline = self.redis.pipeline()
        for sent in deliveries:
            broker.dequeue(pipeline, sent.role, sent.delivery)
        await pipeline.execute()

    async def locate(self, deliveries: Sequence[Sent]) -> list[Place]:
        facts = [(self._keys.lease(sent.job), broker.queue_name(sent.role), sent.delivery) for sent in deliveries]
        return [_PLACES[code] for code in await self._locate([], [value for fact in facts for value in fact])]

    async def collect(self, wait_seconds: float) -> list[Letter]:
        """Returns the oldest reports. They stay in Redis until acknowledged."""
        streams = await self.redis.xread({self._keys.inbox: "0"}, count=256, block=int(wait_seconds * 1000) or None)
        entries = streams[0][1] if streams else []
        return [Letter(place, Report.model_validate_json(data[b"head"]), data[b"body"]) for place, data in entries]

    async def acknowledge(self, letters: Sequence[Letter]) -> None:
        arguments: list[bytes | str] = []
        for letter in letters:
            ended = "" if letter.report.outcome == "progress" else letter.report.job
            arguments += [letter.position, ended, self._keys.lease(ended)]
        await self._acknowledge([self._keys.inbox, self._keys.wanted], arguments)
