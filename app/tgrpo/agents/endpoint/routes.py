"""The HTTP routes of a model, and what every server of ours does with keys, bodies and errors."""

import asyncio
import secrets
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from tgrpo.agents.endpoint import chat_api, responses_api
from tgrpo.agents.endpoint.requests import Body, ModelReply, ModelRequest, Refusal, read_body
from tgrpo.core.errors import InputError, TgrpoError
from tgrpo.core.log import log

T = TypeVar("T")
LARGEST_REQUEST_BYTES = 2**24


@dataclass(frozen=True)
class ServedModel:
    """What answers at one address."""

    name: str
    respond: Callable[[Request, bytes, Body, ModelRequest], Awaitable[ModelReply]]  # the same request in each form
    conversations: responses_api.Conversations


def model_routes(prefix: str, model_for: Callable[[Request], ServedModel]) -> list[Route]:
    """`model_for` checks a request's key. A streamed reply is sent whole, so that an error still has its status."""

    async def completions(request: Request) -> Response:
        model, raw = model_for(request), await body_of(request, LARGEST_REQUEST_BYTES)
        body, head = read_body(chat_api.ChatBody, raw), chat_api.head_for(model.name)
        reply = await model.respond(request, raw, body, body.request())
        if body.stream:
            return _stream([chat_api.chunk(head, role="assistant", content=""), *chat_api.chunks(head, body, reply)])
        return json_response(chat_api.completion(head, reply))

    async def responses(request: Request) -> Response:
        model, raw = model_for(request), await body_of(request, LARGEST_REQUEST_BYTES)
        conversation = (body := read_body(responses_api.ResponsesBody, raw)).conversation(model.conversations)
        reply = await model.respond(request, raw, body, body.request(conversation))
        whole = responses_api.response(model.name, body, reply)
        model.conversations[whole["id"]] = [*conversation, reply.message.in_openai_form()]
        return _stream(responses_api.events(whole)) if body.stream else json_response(whole)

    return [
        Route(f"{prefix}/chat/completions", completions, methods=["POST"]),
        Route(f"{prefix}/responses", responses, methods=["POST"]),
        *listing_routes(prefix, lambda request: model_for(request).name),
    ]


def listing_routes(prefix: str, name_for: Callable[[Request], str]) -> list[Route]:
    created = int(time.time())

    async def models(request: Request) -> Response:
        card = {"id": (model := name_for(request)), "object": "model", "created": created, "owned_by": "tgrpo"}
        if (name := request.path_params.get("name")) not in (None, model):
            raise Refusal(404, f"There is no such model. This server has {model}.", "model_not_found", "model")
        return json_response(card if name else {"object": "list", "data": [card]})

    return [Route(f"{prefix}/models", models), Route(f"{prefix}/models/{{name:path}}", models)]


def app_with(routes: Sequence[Route]) -> Starlette:
    served = " or ".join(
        f"{min(route.methods or ['GET'])} /v1{route.path.rpartition('/v1')[2]}"
        for route in routes
        if "/v1/" in route.path and not route.path.endswith("}")
    )

    async def error_response(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = Refusal(error.status_code, f"{error.detail}. Use {served}.")
        refusal = refusal_for(error)
        return json_response(refusal.body, refusal.status)

    errors = (Refusal, HTTPException, ClientDisconnect, TgrpoError, Exception)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, error_response))


def json_response(content: object, status: int = 200) -> Response:
    return Response(orjson.dumps(content), status, media_type="application/json")


def _stream(events: Iterable[bytes]) -> Response:
    return Response(b"".join(events), media_type="text/event-stream", headers={"Cache-Control": "no-cache"})


def check_key(request: Request, key: str) -> None:
    if not key:
        if "origin" in request.headers:  # any web page could otherwise use the agent and its tools
            raise Refusal(403, "Requests from a web page need a key. Start the server with TGRPO_SERVE_API_KEY set.")
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode(), key.encode()):
        raise Refusal(401, "The API key is missing or wrong.", "invalid_api_key")


async def body_of(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise Refusal(413, f"The request is over the limit of {limit:,} bytes.", "request_too_large")
    return bytes(body)


async def unless_the_client_leaves(request: Request, work: Coroutine[Any, Any, T]) -> T:
    answering, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answering.done():
            raise ClientDisconnect
        return answering.result()
    finally:
        answering.cancel()
        leaving.cancel()


def refusal_for(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ClientDisconnect):
        return Refusal(400, "The client left.")
    if isinstance(error, InputError):  # a chat template refuses this conversation
        return Refusal(400, str(error), param="messages")
    if isinstance(error, TgrpoError):
        log.warning("a request failed", cause=str(error))
        return Refusal(503, str(error))
    log.error("a request crashed", trace="".join(traceback.format_exception(error)))
    return Refusal(500, "The server hit an error. Its log has the details.")
