"""Connections to Redis that time out, and that never lose a cancellation.

With its own `socket_timeout`, redis-py sends through `asyncio.wait_for`. On Python 3.11 that drops a cancellation
that arrives as the send ends, so a Ctrl-C could go unheard, or a finished job's lease be renewed for ever.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import TimeoutError as RedisTimeoutError

T = TypeVar("T")
SILENCE_SECONDS = 20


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
        return await _in_time(super().read_response(*arguments, **options))


def pool_for(url: str) -> ConnectionPool:
    """Returns a pool for an address. Over TLS the server's name is checked, unless the address itself says not to."""
    is_verified = url.startswith("rediss://") and "ssl_cert_reqs=none" not in url.lower()
    pool = ConnectionPool.from_url(
        url, socket_connect_timeout=5, **({"ssl_check_hostname": True} if is_verified else {})
    )
    pool.connection_class = type("TimedConnection", (_Timed, pool.connection_class), {})  # TCP, TLS or a Unix socket
    return pool
