"""A rollout worker's endpoint on loopback. Each attempt at a rollout has its own address and key there."""

import asyncio
import contextvars
import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.request import getproxies_environment

from starlette.requests import Request

from tgrpo.agents.endpoint.connections import serve_trusted
from tgrpo.agents.endpoint.requests import Body, ModelReply, ModelRequest, Refusal
from tgrpo.agents.endpoint.routes import ServedModel, app_with, check_key, model_routes
from tgrpo.agents.episode import Episode
from tgrpo.core.records import Endpoint
from tgrpo.runtime.closing import close_at_the_end

MODEL_NAME = "policy"  # frameworks read a slash in a name as a provider's prefix
_HOST = "127.0.0.1"
_OVER = "This attempt at the rollout is over, so its address takes no more calls."


class Attempt:
    """One run of an agent. Its calls are sampled as part of its job, whatever becomes of their connections."""

    def __init__(self, episode: Episode, base_url: str) -> None:
        self.endpoint = Endpoint(base_url, f"tgrpo-{secrets.token_hex(16)}", MODEL_NAME)
        self.model = ServedModel(MODEL_NAME, self._respond, {})
        self.fault: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()  # ours, or a service's
        self.in_flight: set[asyncio.Task[ModelReply]] = set()
        self.is_over = False
        self._episode, self._job = episode, contextvars.copy_context()
        self._by_body: dict[int, asyncio.Task[ModelReply]] = {}

    async def _respond(self, http: Request, raw: bytes, body: Body, request: ModelRequest) -> ModelReply:
        """An SDK's retry gets the first reply. An equal request that is no retry gets a sample of its own."""
        if self.is_over or self.fault.done():
            raise Refusal(400, _OVER)
        is_a_retry = http.headers.get("x-stainless-retry-count", "0") != "0"
        if not (task := is_a_retry and self._by_body.get(hash(raw))):
            task = self._by_body[hash(raw)] = asyncio.create_task(self._sample(request), context=self._job.copy())
            self.in_flight.add(task)
            task.add_done_callback(self._forget)
        await asyncio.wait([task])
        if task.cancelled():
            raise Refusal(400, _OVER)
        return task.result()

    def _forget(self, task: asyncio.Task[ModelReply]) -> None:
        self.in_flight.discard(task)
        if not task.cancelled():
            task.exception()  # its client may have left

    async def _sample(self, request: ModelRequest) -> ModelReply:
        try:
            return await self._episode.respond(request)
        except Refusal:
            raise
        except Exception as error:
            if not self.fault.done():
                self.fault.set_result(error)
            raise Refusal(400, _OVER) from None


class RecordingServer:
    """Serves every attempt of one process, from the first until the process's clients are closed."""

    def __init__(self) -> None:
        self._attempts: dict[str, Attempt] = {}
        listener = socket.create_server((_HOST, 0), backlog=2048)
        self._url, drain = f"http://{_HOST}:{listener.getsockname()[1]}", asyncio.Event()
        app = app_with(model_routes("/{attempt}/v1", self._model_for))
        serving = asyncio.create_task(serve_trusted(drain, app, listener), context=contextvars.Context())

        async def close() -> None:
            drain.set()
            await serving

        close_at_the_end(close)
        _keep_loopback_off_proxies()

    def _model_for(self, request: Request) -> ServedModel:
        if not (attempt := self._attempts.get(request.path_params["attempt"])):
            raise Refusal(400, _OVER)
        check_key(request, attempt.endpoint.api_key)
        return attempt.model

    @asynccontextmanager
    async def attempt(self, episode: Episode) -> AsyncIterator[Attempt]:
        """Calls that are in flight when the block ends are finished, since they are paid for."""
        name = secrets.token_hex(8)
        self._attempts[name] = attempt = Attempt(episode, f"{self._url}/{name}/v1")
        try:
            yield attempt
            attempt.is_over = True
            await asyncio.gather(*attempt.in_flight, return_exceptions=True)
        finally:
            del self._attempts[name]
            attempt.is_over = True
            for task in attempt.in_flight:
                task.cancel()


def _keep_loopback_off_proxies() -> None:
    """An agent's HTTP client would otherwise send its prompts to the shell's proxy."""
    proxies = getproxies_environment()
    if proxies.keys() & {"http", "all"} and _HOST not in (exempt := proxies.get("no", "")) and exempt != "*":
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{exempt},{_HOST}".lstrip(",")
