"""A worker's Lua scripts, sent to Redis together and in order, through any outage."""

import asyncio
from collections.abc import Sequence
from typing import Any

from redis.asyncio import Redis

from tgrpo.runtime.queue.connections import REDIS_DOWN, patiently

_Command = tuple[tuple[Any, ...], asyncio.Future[Any]]


class Scripts:
    """All scripts that are asked for during one round trip share the next. A script may run twice."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._waiting: list[_Command] = []
        self._sending: asyncio.Task[None] | None = None

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[str | bytes | float]) -> asyncio.Future[Any]:
        """Returns the script's result to come. It runs whether or not anyone waits for that."""
        result = asyncio.get_running_loop().create_future()
        self._waiting.append(((script, len(keys), *keys, *arguments), result))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        return result

    def close(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _send_all(self) -> None:
        while self._waiting:
            await patiently(self._send)

    async def _send(self) -> None:
        calls, pipeline = self._waiting[:], self._redis.pipeline(transaction=False)
        for command, _ in calls:
            pipeline.eval(*command)
        try:
            replies = await pipeline.execute(raise_on_error=False)
        except Exception as error:
            replies = [error] * len(calls)
        again, trouble = [], None
        for (command, result), reply in zip(calls, replies, strict=True):
            if isinstance(reply, REDIS_DOWN):
                again.append((command, result))
                trouble = reply
            elif not result.done():
                (result.set_exception if isinstance(reply, Exception) else result.set_result)(reply)
        self._waiting[: len(calls)] = again
        if trouble:
            raise trouble
