"""Connections to Redis that time out and never lose a cancellation, and what their failures mean.

With its own `socket_timeout`, redis-py sends through `asyncio.wait_for`. On Python 3.11 that drops a cancellation
that arrives as the send ends, so a Ctrl-C could go unheard, or a finished job's lease be renewed for ever.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import (
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    ResponseError,
    WatchError,
)
from redis.exceptions import TimeoutError as RedisTimeoutError

from tgrpo.core.open_files import TOO_MANY_FILES, has_too_many_files
from tgrpo.core.text import excerpt

T = TypeVar("T")
SILENCE_SECONDS = 20
# A connection that drops while arq watches a key is reported as a WatchError, and a restart between loading
# a script and running it as a NoScriptError.
REDIS_DOWN = (RedisConnectionError, RedisTimeoutError, OutOfMemoryError, ReadOnlyError, WatchError, NoScriptError)


def trouble_with(error: Exception) -> str:
    """Returns the cause and the fix of a transient failure, without the command, which redis-py quotes whole."""
    if isinstance(error, OutOfMemoryError):
        return "Redis is full. Raise its maxmemory, lower tools.cache_entries, or start a run with smaller batches."
    if has_too_many_files(error):
        return TOO_MANY_FILES
    cause = excerpt(str(error).rpartition("caused error: ")[2])
    return f"Redis cannot be reached ({cause}). Check TGRPO_REDIS_URL."


async def patiently(command: Callable[[], Awaitable[T]]) -> T:
    """Waits out any loss of Redis: a worker may be holding a result that has been paid for."""
    while True:
        try:
            return await command()
        except REDIS_DOWN:
            await asyncio.sleep(0.25)


async def _in_time(operation: Awaitable[T]) -> T:
    """Gives up on a silent Redis.

    redis-py closes a connection whose operation is cancelled, so a late reply is never read as another's.
    """
    try:
        async with asyncio.timeout(SILENCE_SECONDS):
            return await operation
    except TimeoutError:
        raise RedisTimeoutError(f"Redis was silent for {SILENCE_SECONDS} s") from None


class _Timed(AbstractConnection):
    async def send_packed_command(self, *arguments: Any, **options: Any) -> None:
        await _in_time(super().send_packed_command(*arguments, **options))

    async def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await _in_time(super().read_response(*arguments, **options))
        except ResponseError as error:
            if "OOM command not allowed" in str(error):  # within a script, Redis 6 wraps this in another error
                raise OutOfMemoryError("Redis is full") from None
            raise


def pool_for(url: str) -> ConnectionPool:
    """Returns a pool for an address. Over TLS the server's name is checked, unless the address itself says not to."""
    is_verified = url.startswith("rediss://") and "ssl_cert_reqs=none" not in url.lower()
    pool = ConnectionPool.from_url(
        url, socket_connect_timeout=5, **({"ssl_check_hostname": True} if is_verified else {})
    )
    pool.connection_class = type("TimedConnection", (_Timed, pool.connection_class), {})  # TCP, TLS or a Unix socket
    return pool
