"""One life of a connection to an MCP server, through the official SDK. Importing this needs the `mcp` extra."""

import asyncio
import logging
import os
import tempfile
from contextlib import AsyncExitStack
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from tgrpo.core.errors import first_leaf
from tgrpo.core.settings.mcp import McpEntry
from tgrpo.core.values import dig
from tgrpo.runtime.http import Reply
from tgrpo.tools.mcp.results import text_of_result

logging.getLogger("mcp").addHandler(logging.NullHandler())  # its errors are raised as well, and reported without keys

_HTTP_REFUSAL = "tgrpo/http"
_OUTPUT_BYTES = 600


class _Transport(httpx2.AsyncHTTPTransport):
    """Hands an HTTP refusal to the very request that met it. The SDK would drop its status and its Retry-After."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await super().handle_async_request(request)
        status = response.status_code
        if request.method != "POST" or not (status in (401, 402, 403, 407, 408, 429) or status >= 500):
            return response
        text = (await response.aread())[:4000].decode(errors="replace")
        waits = {name: value for name, value in response.headers.items() if name.startswith("retry-after")}
        error = {"code": -32603, "message": f"HTTP {status}", "data": {_HTTP_REFUSAL: [status, waits, text]}}
        return httpx2.Response(status, json={"jsonrpc": "2.0", "id": None, "error": error})


def http_refusal(error: BaseException) -> Reply | None:
    """Returns the HTTP reply behind an error, if it was about access, load or an outage."""
    found = dig(error.data, _HTTP_REFUSAL) if isinstance(error, MCPError) else None
    return Reply(*found) if found else None


async def _as_one_text(message: Any, send: Any) -> Any:
    """Turns a tool's result into text before the SDK checks it, which would refuse it all for one unknown part."""
    result = await send(message)
    if message.method != "tools/call" or result.get("resultType", "complete") != "complete":
        return result
    kept = {name: result[name] for name in ("resultType", "isError") if result.get(name) is not None}
    return kept | {"content": [{"type": "text", "text": text_of_result(result)}]}


class Connection:
    """A task of its own holds it open, as the SDK requires."""

    def __init__(self, entry: McpEntry) -> None:
        self._entry = entry
        self.requests, self.is_spent = 0, False  # those under way, and whether one has found it dead or hung
        self._failure: BaseException = ConnectionError()
        self._output = ""
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = anyio.CancelScope()
        self.task = asyncio.create_task(self._stay_open())

    async def _stay_open(self) -> None:
        entry = self._entry
        with tempfile.TemporaryFile("w+", errors="replace") as stderr, self._closing:
            try:
                async with AsyncExitStack() as stack:
                    if entry.command:
                        fields = entry.model_dump(include={"command", "args", "env", "cwd"})
                        parameters = StdioServerParameters(**fields, encoding_error_handler="replace")
                        transport = stdio_client(parameters, stderr)
                    else:
                        http = httpx2.AsyncClient(
                            headers=entry.headers, timeout=None, trust_env=False, transport=_Transport(trust_env=False)
                        )
                        transport = streamable_http_client(entry.url, http_client=await stack.enter_async_context(http))
                    client = Client(transport, validate_tool_results=False, middleware=[_as_one_text])
                    self._client.set_result(await stack.enter_async_context(client))
                    await anyio.sleep_forever()
            except Exception as error:
                self._failure = first_leaf(error)
            finally:
                stderr.seek(max(os.fstat(stderr.fileno()).st_size - _OUTPUT_BYTES, 0))
                self._output = " ".join(stderr.read().split())

    async def client(self) -> Client:
        """Waits until the server has started, and raises what kept it from starting."""
        either: list[asyncio.Future[Any]] = [self._client, self.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._client.done():
            raise self._failure
        return self._client.result()

    async def close(self) -> str:
        """Stops the server. The first caller gets the end of its standard error."""
        self._closing.cancel()
        await asyncio.wait([self.task])
        output, self._output = self._output, ""
        return output
