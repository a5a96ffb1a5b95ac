"""Sending each long text and each array of tokens once, in pieces, however many jobs refer to it.

A job's payload is its request and progress with those values taken out, and a list of where each belongs. A payload
that is still large is stored the same way, and travels as a name.
"""

import itertools
import uuid
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import orjson
from cachetools import LRUCache
from redis.asyncio import Redis

from tgrpo.core.chunks import chunks_by_size
from tgrpo.core.schema import Record
from tgrpo.runtime.queue.connections import patiently
from tgrpo.runtime.queue.wire import TRANSIT_SECONDS, RunKeys

PIECE_BYTES = 2**19  # under the lowest proto-max-bulk-len that Redis allows
_LONG_CHARS, _LARGE_PAYLOAD_BYTES = 1024, 2**16
_ROUND_TRIP_BYTES = 2**22
_IDLE_BYTES = 2**22  # of texts that no job needs just now, kept in Redis for the group's next matches
_CACHE_CHARS = 2**23  # in each worker
_TEXT, _JSON = "text", "json"  # a value's name starts with one of these, or with an array's type code
_Value: TypeAlias = "str | bytes | array[Any]"
Content = tuple[object, object]  # a job's request and progress, as JSON gives them


@dataclass(eq=False)
class Stored:
    """A value that jobs refer to by name."""

    name: str
    value: _Value
    size: int
    users: int = 0
    is_sent: bool = False


@dataclass(frozen=True)
class Payload:
    """A job's request as it travels, and the values that must be in Redis until the job has ended."""

    json: bytes
    needs: list[Stored]


def _bytes_of(value: _Value) -> bytes:
    return value.encode() if isinstance(value, str) else value if isinstance(value, bytes) else value.tobytes()


class Packer:
    """The coordinator's side: it keeps in Redis the values of the jobs that are out, and few others."""

    def __init__(self, redis: Redis, run: str) -> None:
        self._redis, self._keys = redis, RunKeys(run)
        self._serials = (f"{prefix}-{number}" for prefix in [uuid.uuid4().hex[:8]] for number in itertools.count())
        self._texts: dict[str, Stored] = {}
        self._idle: dict[Stored, None] = {}  # the least recently used first
        self._idle_bytes = 0
        self._in_redis: set[str] = set()
        self._unwanted: list[str] = []

    def pack(self, request: Record, progress: bytes | None) -> Payload:
        needs: list[Stored] = []
        places: list[tuple[tuple[str | int, ...], str]] = []

        def without_large_values(value: Any, path: tuple[str | int, ...]) -> object:
            if isinstance(value, dict):
                return {key: without_large_values(inner, (*path, key)) for key, inner in value.items()}
            if isinstance(value, list | tuple):
                return [without_large_values(inner, (*path, index)) for index, inner in enumerate(value)]
            if isinstance(value, array) and len(value) < _LONG_CHARS // 8:
                return value.tolist()
            if isinstance(value, array) or (isinstance(value, str) and len(value) >= _LONG_CHARS):
                needs.append(self._use(value))
                places.append((path, needs[-1].name))
                return None
            return value

        json = orjson.dumps(
            [without_large_values(request.model_dump(), ()), places, progress and orjson.Fragment(progress)]
        )
        if len(json) >= _LARGE_PAYLOAD_BYTES:
            needs.append(self._use(json))
            json = orjson.dumps(needs[-1].name)
        return Payload(json, needs)

    def _use(self, value: _Value) -> Stored:
        if not (stored := self._texts.get(value) if isinstance(value, str) else None):
            form = value.typecode if isinstance(value, array) else _TEXT if isinstance(value, str) else _JSON
            size = len(_bytes_of(value))
            stored = Stored(f"{form}:{next(self._serials)}:{-(-size // PIECE_BYTES)}", value, size)
            if isinstance(value, str):
                self._texts[value] = stored
        elif not stored.users:
            del self._idle[stored]
            self._idle_bytes -= stored.size
        stored.users += 1
        return stored

    def release(self, payload: Payload, *, was_lost: bool = False) -> None:
        """Notes that a job is no longer out. What Redis has lost is sent again when it is next needed."""
        for stored in payload.needs:
            stored.users -= 1
            stored.is_sent &= not was_lost
            if stored.users:
                continue
            if isinstance(stored.value, str):
                self._idle[stored] = None
                self._idle_bytes += stored.size
            else:
                self._unwanted.append(stored.name)
        self.shrink(_IDLE_BYTES)

    def shrink(self, idle_bytes: int) -> None:
        while self._idle_bytes > idle_bytes:
            oldest = next(iter(self._idle))
            del self._idle[oldest], self._texts[str(oldest.value)]
            self._idle_bytes -= oldest.size
            self._unwanted.append(oldest.name)

    async def upload(self, payloads: Iterable[Payload]) -> None:
        """Puts into Redis whatever these payloads need that is not there."""
        await self.sweep()
        unsent = dict.fromkeys(stored for payload in payloads for stored in payload.needs if not stored.is_sent)
        for load in chunks_by_size(unsent, lambda stored: stored.size, _ROUND_TRIP_BYTES):
            pipeline = self._redis.pipeline(transaction=False)
            for stored in load:
                raw = _bytes_of(stored.value)
                for number, key in enumerate(self._keys.pieces(stored.name)):
                    pipeline.set(key, raw[number * PIECE_BYTES : (number + 1) * PIECE_BYTES], ex=TRANSIT_SECONDS)
                self._in_redis.add(stored.name)
            await pipeline.execute()
            for stored in load:
                stored.is_sent = True

    async def sweep(self, *, everything: bool = False) -> None:
        """Deletes from Redis the values that are no longer needed."""
        names, self._unwanted = [*self._in_redis] if everything else self._unwanted, []
        self._in_redis.difference_update(names)  # if this fails, they expire
        if names:
            await self._redis.unlink(*(key for name in names for key in self._keys.pieces(name)))


class Unpacker:
    """A worker's side. It remembers the latest texts, since an answer plays many matches."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._texts = LRUCache[str, str](_CACHE_CHARS, getsizeof=len)

    async def unpack(self, run: str, payloads: Sequence[Any]) -> list[Content | None]:
        """Returns each payload's request and progress, or None if Redis has lost part of it."""
        large = await self._fetch(run, [payload for payload in payloads if isinstance(payload, str)])
        payloads = [large.get(payload) if isinstance(payload, str) else payload for payload in payloads]
        values = await self._fetch(run, [name for payload in payloads if payload for _, name in payload[1]])

        def filled(request: Any, places: list[tuple[list[Any], str]], progress: object) -> Content | None:
            for (*path, last), name in places:
                if name not in values:
                    return None
                holder = request
                for step in path:
                    holder = holder[step]
                holder[last] = values[name]
            return request, progress

        return [payload and filled(*payload) for payload in payloads]

    async def _fetch(self, run: str, names: Sequence[str]) -> dict[str, Any]:
        found: dict[str, Any] = {name: self._texts[name] for name in names if name in self._texts}
        missing = [name for name in dict.fromkeys(names) if name not in found]
        for start in range(0, len(missing), 64):
            keys = {name: RunKeys(run).pieces(name) for name in missing[start : start + 64]}
            every = list(itertools.chain(*keys.values()))
            pieces = dict(zip(every, await patiently(partial(self._redis.mget, every)), strict=True))
            for name, own in keys.items():
                if all(pieces[key] is not None for key in own):
                    found[name] = _value_of(name, b"".join(pieces[key] for key in own))
        self._texts.update(
            {name: text for name, text in found.items() if isinstance(text, str) and len(text) <= _CACHE_CHARS}
        )
        return found


def _value_of(name: str, raw: bytes) -> object:
    form = name.partition(":")[0]
    return raw.decode() if form == _TEXT else orjson.loads(raw) if form == _JSON else array(form, raw)
