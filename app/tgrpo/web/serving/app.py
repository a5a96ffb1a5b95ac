"""The HTTP routes of `tgrpo serve`: the agent with its tools, or the model alone."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Any

from cachetools import LRUCache
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from tgrpo.agents.endpoint import chat_api, routes
from tgrpo.agents.endpoint.requests import Body, ModelReply, ModelRequest
from tgrpo.core.files import json_line
from tgrpo.core.records import Question
from tgrpo.web.serving.requests import MAX_REQUEST_BYTES, read_request

_KEEP_ALIVE_SECONDS, _KEPT_RESPONSES = 10, 256

Narrate = Callable[[str], None]
Work = Callable[[Narrate], Coroutine[Any, Any, ModelReply]]
Prepare = Callable[[chat_api.ChatBody, Question], Awaitable[Work]]
"""Checks that the agent can take a request, and returns the work of answering it."""


def chat_app(model: str, key: str, prepare: Prepare) -> ASGIApp:
    def admit(request: Request) -> str:
        routes.check_key(request, key)
        return model

    async def completions(request: Request) -> Response:
        admit(request)
        asked, question = read_request(await routes.body_of(request, MAX_REQUEST_BYTES))
        work, head = await prepare(asked, question), chat_api.head_for(model)
        if asked.stream:
            events = _events(head, asked, work)
            return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})
        reply = await routes.unless_the_client_leaves(request, work(lambda line: None))
        return routes.json_response(chat_api.completion(head, reply))

    return _app(
        [Route("/v1/chat/completions", completions, methods=["POST"]), *routes.listing_routes("/v1", admit)], key
    )


def model_app(name: str, key: str, respond: Callable[[Body, ModelRequest], Coroutine[Any, Any, ModelReply]]) -> ASGIApp:
    async def answer(http: Request, raw: bytes, body: Body, request: ModelRequest) -> ModelReply:
        return await routes.unless_the_client_leaves(http, respond(body, request))

    def admit(request: Request) -> routes.ServedModel:
        routes.check_key(request, key)
        return model

    model = routes.ServedModel(name, answer, LRUCache(_KEPT_RESPONSES))
    return _app(routes.model_routes("/v1", admit), key)


def _app(served: Sequence[Route], key: str) -> ASGIApp:
    if not key:
        return routes.app_with(served)
    # A browser never sends the key by itself, so a page that has it may come from anywhere.
    return CORSMiddleware(
        routes.app_with(served), ["*"], ["GET", "POST"], allow_headers=["*"], allow_private_network=True
    )


async def _events(head: dict[str, Any], asked: chat_api.ChatBody, work: Work) -> AsyncIterator[bytes]:
    """Yields each tool call and source as reasoning while the agent works, and then its answer."""
    lines: asyncio.Queue[str | None] = asyncio.Queue()
    answering = asyncio.create_task(work(lines.put_nowait))
    answering.add_done_callback(lambda _: lines.put_nowait(None))
    try:
        yield chat_api.chunk(head, role="assistant", content="")
        while True:
            try:
                if (line := await asyncio.wait_for(lines.get(), _KEEP_ALIVE_SECONDS)) is None:
                    break
                yield chat_api.chunk(head, reasoning_content=f"{line}\n")
            except TimeoutError:
                yield b": still working\n\n"
        if error := answering.exception():
            yield b"data: " + json_line(routes.refusal_for(error).body) + b"\n"
            return
        for event in chat_api.chunks(head, asked, answering.result()):
            yield event
    finally:
        answering.cancel()
