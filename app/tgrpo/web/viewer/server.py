"""The live viewer's HTTP routes, and who may use them."""

import traceback
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import anyio
import orjson
from pydantic import ValidationError, validate_call
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tgrpo.agents.endpoint import routes
from tgrpo.agents.endpoint.requests import Refusal
from tgrpo.core.errors import TgrpoError
from tgrpo.core.listening import is_loopback_host
from tgrpo.core.log import log
from tgrpo.core.scrubbing import scrub
from tgrpo.web.viewer.folders import NotFound
from tgrpo.web.viewer.page import content_policy, page
from tgrpo.web.viewer.reader import Reader

_READ = (
    *("runs", "live", "history", "groups", "search", "group", "match", "trajectory", "tokens", "audit"),
    *("sets", "comparison", "question", "ballot", "accounts", "study", "rejudged"),
)
_WRITE = ("vote", "take_back")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": f"{content_policy(is_live=True)}; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_LARGEST_VOTE, _AT_ONCE = 4096, 3


def _admit(request: Request, key: str, *, is_data: bool) -> None:
    """A link on another site may open the page, which holds no data. No other site's page may ask for anything."""
    host = request.headers.get("host", "")
    try:
        is_local = is_loopback_host(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        is_local = False
    if not (key or is_local):  # another site's name could be made to lead here
        raise Refusal(403, "This viewer answers only at localhost. For another name, start it with TGRPO_VIEW_KEY set.")
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site", "none")
    is_foreign = site not in ("none", "same-origin") or (
        origin and site == "none" and origin.partition("://")[2] != host
    )
    if is_foreign and (is_data or request.headers.get("sec-fetch-dest") != "document"):
        raise Refusal(403, "Requests from other sites' pages are refused.")
    if key and is_data:
        routes.check_key(request, key)


def viewer_app(reader: Reader, key: str) -> Starlette:
    methods: dict[str, Callable[..., Any]] = {name: validate_call(getattr(reader, name)) for name in (*_READ, *_WRITE)}
    threads = anyio.CapacityLimiter(_AT_ONCE)

    async def content_for(request: Request) -> bytes:
        _admit(request, key, is_data=request.url.path != "/")
        if request.url.path == "/":
            return page()
        name, arguments = request.path_params["path"].removeprefix("api/"), dict[str, Any](request.query_params)
        if name not in (_WRITE if request.method == "POST" else _READ):
            raise NotFound("There is no such page.")
        if request.method == "POST":
            if request.headers.get("content-type") != "application/json":  # which no plain form can send
                raise Refusal(415, "Send JSON.")
            arguments["vote"] = orjson.loads(await routes.body_of(request, _LARGEST_VOTE))
        return await anyio.to_thread.run_sync(lambda: orjson.dumps(methods[name](**arguments)), limiter=threads)

    async def respond(request: Request) -> Response:
        try:
            kind = "text/html" if request.url.path == "/" else "application/json"
            return Response(await content_for(request), headers=_HEADERS, media_type=kind)
        except Exception as error:
            status, message = _explained(error)
            return Response(orjson.dumps({"error": scrub(message)}), status, _HEADERS, "application/json")

    return Starlette(routes=[Route("/{path:path}", respond, methods=["GET", "POST"])])


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, Refusal):
        return error.status, str(error)
    if isinstance(error, ValidationError | orjson.JSONDecodeError | OverflowError):
        return 400, "This address is not one of the viewer's."
    if isinstance(error, TgrpoError | OSError):
        return 404 if isinstance(error, NotFound) else 409, str(error)
    log.error("a page could not be made", trace="".join(traceback.format_exception(error)))
    return 500, "The viewer hit an error. Its log has the details."
