"""The HTTP server. A client that stalls is dropped, so it cannot lock others out or keep the server from ending."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from tgrpo.core.concurrency import together
from tgrpo.core.open_files import raise_file_limit

_TICK_SECONDS = 1.0  # time is counted in ticks, so that a moment when this process is busy counts against no client
_TICKS_ALLOWED = 6
_BYTES_FOR_A_TICK, _MOST_BYTES_EARNING = 2**15, 2**20  # a large request gets more time
_MOST_CONNECTIONS, _ACCEPTED_AT_ONCE, _BACKLOG = 2048, 8, 2048


class _Connection(H11Protocol):
    """uvicorn itself waits for ever for the rest of a request, and for a client to read."""

    most: int
    oldest_first: dict["_Connection", None]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._ticks = self._received = self._unread_ticks = self._unread = 0
        self._timer = self.loop.call_later(_TICK_SECONDS, self._tick)
        self.oldest_first[self] = None
        if len(self.oldest_first) > self.most:
            next(other for other in self.oldest_first if other._awaits_request)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self.oldest_first.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._ticks = self._received = 0
        super().on_response_complete()

    def shutdown(self) -> None:
        if self.conn.their_state is h11.SEND_BODY:
            self._drop()
        else:
            super().shutdown()

    @property
    def _awaits_request(self) -> bool:
        return self.conn.their_state in (h11.IDLE, h11.SEND_BODY)

    def _tick(self) -> None:
        self._ticks += self._awaits_request
        unread = self.transport.get_write_buffer_size()
        self._unread_ticks = self._unread_ticks + 1 if unread and unread >= self._unread else 0
        self._unread = unread
        earned = min(self._received, _MOST_BYTES_EARNING) // _BYTES_FOR_A_TICK
        if max(self._ticks - earned, self._unread_ticks) >= _TICKS_ALLOWED:
            self._drop()
        else:
            self._timer = self.loop.call_later(_TICK_SECONDS, self._tick)

    def _drop(self) -> None:
        self.oldest_first.pop(self, None)
        self.transport.abort()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:  # the command handles them
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio has one number for how many it accepts at once and how many may wait
            listener.listen(_BACKLOG)


async def serve_until(drain: asyncio.Event, app: ASGIApp, listener: socket.socket) -> None:
    """Serves until `drain` is set. Requests that have arrived whole are then finished."""

    class Connection(_Connection):
        most = min(raise_file_limit() // 2, _MOST_CONNECTIONS)  # the agent needs files of its own
        oldest_first = {}

    await _serve(drain, app, listener, http=Connection, backlog=_ACCEPTED_AT_ONCE)


async def serve_trusted(drain: asyncio.Event, app: ASGIApp, listener: socket.socket) -> None:
    """Serves a user's own agents. None is ever dropped, since it would be blamed for what then goes wrong."""
    await _serve(drain, app, listener, http="h11", timeout_keep_alive=2**20, timeout_graceful_shutdown=1)


async def _serve(drain: asyncio.Event, app: ASGIApp, listener: socket.socket, **options: Any) -> None:
    quiet: dict[str, Any] = {"log_config": None, "log_level": "critical", "access_log": False}
    server = _Server(uvicorn.Config(app, lifespan="off", ws="none", proxy_headers=False, **quiet, **options))

    async def stop_when_asked() -> None:
        await drain.wait()
        server.should_exit = True

    await together([stop_when_asked(), server.serve([listener])])
