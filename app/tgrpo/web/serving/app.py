"""The HTTP routes."""

import asyncio
import secrets
import time
import traceback
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from tgrpo.core.errors import InputError, TgrpoError
from tgrpo.core.files import json_line
from tgrpo.core.log import log
from tgrpo.core.records import Question
from tgrpo.web.serving.requests import MAX_REQUEST_BYTES, ChatCompletionRequest, Refusal, read_request

_KEEP_ALIVE_SECONDS = 10


@dataclass(frozen=True)
class Reply:
    """The agent's answer to one request."""

    content: str
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    completion_tokens: int

    @property
    def usage(self) -> dict[str, int]:
        counts = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.completion_tokens}
        return counts | {"total_tokens": sum(counts.values())}


Narrate = Callable[[str], None]
Work = Callable[[Narrate], Coroutine[Any, Any, Reply]]
Prepare = Callable[[ChatCompletionRequest, Question], Awaitable[Work]]
"""Checks that the agent can take a request, and returns the work of answering it."""


def chat_app(model: str, key: str, prepare: Prepare) -> ASGIApp:
    card = {"id": model, "object": "model", "created": int(time.time()), "owned_by": "tgrpo"}

    async def models(request: Request) -> Response:
        _admit(request, key)
        if (name := request.path_params.get("name")) not in (None, model):
            raise Refusal(404, f"There is no such model. This server has {model}.", "model_not_found", "model")
        return JSONResponse(card if name else {"object": "list", "data": [card]})

    async def completions(request: Request) -> Response:
        _admit(request, key)
        asked, question = read_request(await _body(request))
        work = await prepare(asked, question)
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        if asked.stream:
            with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
            events = _events(head, work, with_usage=with_usage)
            return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})
        reply = await _unless_the_client_leaves(request, work(lambda line: None))
        message = {"role": "assistant", "content": reply.content}
        choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason, "logprobs": None}
        return JSONResponse(head | {"object": "chat.completion", "choices": [choice], "usage": reply.usage})

    routes = [
        Route("/v1/chat/completions", completions, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
    ]
    errors = (Refusal, HTTPException, ClientDisconnect, TgrpoError, Exception)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _error_response))
    if not key:
        return app
    # A browser never sends the key by itself, so a page that has it may come from anywhere.
    return CORSMiddleware(app, ["*"], ["GET", "POST"], allow_headers=["*"], allow_private_network=True)


def _admit(request: Request, key: str) -> None:
    if not key:
        if "origin" in request.headers:  # any web page could otherwise use the agent and its tools
            raise Refusal(403, "Requests from a web page need a key. Start the server with TGRPO_SERVE_API_KEY set.")
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode(), key.encode()):
        raise Refusal(401, "The API key is missing or wrong.", "invalid_api_key")


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise Refusal(413, f"The request is over the limit of {MAX_REQUEST_BYTES:,} bytes.", "request_too_large")
    return bytes(body)


async def _unless_the_client_leaves(request: Request, work: Coroutine[Any, Any, Reply]) -> Reply:
    answering, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answering.done():
            raise ClientDisconnect
        return answering.result()
    finally:
        answering.cancel()
        leaving.cancel()


async def _events(head: Mapping[str, object], work: Work, *, with_usage: bool) -> AsyncIterator[bytes]:
    """Yields each tool call and source as reasoning while the agent works, and then its answer."""

    def event(**fields: object) -> bytes:
        return b"data: " + json_line({**head, "object": "chat.completion.chunk", **fields}) + b"\n"

    def delta(finish: str | None = None, **fields: str) -> bytes:
        return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish}])

    lines: asyncio.Queue[str | None] = asyncio.Queue()
    answering = asyncio.create_task(work(lines.put_nowait))
    answering.add_done_callback(lambda _: lines.put_nowait(None))
    try:
        yield delta(role="assistant", content="")
        while True:
            try:
                if (line := await asyncio.wait_for(lines.get(), _KEEP_ALIVE_SECONDS)) is None:
                    break
                yield delta(reasoning_content=f"{line}\n")
            except TimeoutError:
                yield b": still working\n\n"
        if error := answering.exception():
            yield b"data: " + json_line(_refusal(error).body) + b"\n"
            return
        reply = answering.result()
        for piece in reply.content.splitlines(keepends=True):
            yield delta(content=piece)
        yield delta(reply.finish_reason)
        if with_usage:
            yield event(choices=[], usage=reply.usage)
        yield b"data: [DONE]\n\n"
    finally:
        answering.cancel()


def _refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, f"{error.detail}. Use POST /v1/chat/completions or GET /v1/models.")
    if isinstance(error, ClientDisconnect):
        return Refusal(400, "The client left.")
    if isinstance(error, InputError):  # a chat template refuses this conversation
        return Refusal(400, str(error), param="messages")
    if isinstance(error, TgrpoError):
        log.warning("a request failed", cause=str(error))
        return Refusal(503, str(error))
    log.error("a request crashed", trace="".join(traceback.format_exception(error)))
    return Refusal(500, "The server hit an error. Its log has the details.")


async def _error_response(request: Request, error: Exception) -> Response:
    refusal = _refusal(error)
    return JSONResponse(refusal.body, refusal.status)
