"""MCP servers, through the official SDK. One that dies or hangs is started again, and the policy never hears of it."""

import asyncio
import json
import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from tgrpo import registry
from tgrpo.errors import Fault, ServiceError, first_leaf
from tgrpo.log import log
from tgrpo.schema import Usage
from tgrpo.scrubbing import scrub
from tgrpo.services.calls import paid_call, record
from tgrpo.services.closing import close_at_the_end
from tgrpo.settings.config import ServedTool, ToolSettings
from tgrpo.settings.environment import Environment
from tgrpo.settings.mcp import McpEntry, mcp_entry
from tgrpo.tasks.observations import Observation, show_text
from tgrpo.text import excerpt
from tgrpo.tools.base import Tool, ToolContext, Unusable, wrong_arguments

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult

T = TypeVar("T")

_SILENT = logging.NullHandler()
_INVALID_PARAMS = -32602
_LEAST_START_SECONDS = 60  # a server's first start may download it
_CALLS_AT_ONCE = 16  # many servers take one at a time, and a long line at one would look like a hang
_MAX_PAGES, _LONGEST_DESCRIPTION = 100, 2000


class _Connection:
    """One life of a server's client. A task of its own holds it open, as the SDK requires."""

    def __init__(self, entry: McpEntry) -> None:
        self._entry, self.last_words = entry, ""
        self.output, self.refusals = "", 0  # the end of its standard error, and how often HTTP has failed
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = anyio.CancelScope()
        self.task = asyncio.create_task(self._stay_open())

    async def _stay_open(self) -> None:
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client
        from mcp.client.streamable_http import streamable_http_client

        logging.getLogger("mcp").addHandler(_SILENT)  # its errors are raised as well, and reported without keys
        entry = self._entry
        with tempfile.TemporaryFile("w+", errors="replace") as stderr, self._closing:
            try:
                async with AsyncExitStack() as stack:
                    if entry.command:
                        fields = entry.model_dump(include={"command", "args", "env", "cwd"})
                        transport = stdio_client(StdioServerParameters(**fields), stderr)
                    else:
                        http = httpx2.AsyncClient(
                            headers=entry.headers, timeout=None, trust_env=False, event_hooks={"response": [self._note]}
                        )
                        transport = streamable_http_client(entry.url, http_client=await stack.enter_async_context(http))
                    self._client.set_result(await stack.enter_async_context(Client(transport)))
                    await anyio.sleep_forever()
            except Exception as error:
                cause = first_leaf(error)
                self.last_words = self.last_words or getattr(cause, "strerror", None) or type(cause).__name__
            finally:
                stderr.seek(max(os.fstat(stderr.fileno()).st_size - 600, 0))
                self.output = " ".join(stderr.read().split())

    async def _note(self, response: Any) -> None:
        if response.status_code in (401, 403, 429) or response.status_code >= 500:
            self.last_words, self.refusals = f"HTTP {response.status_code}", self.refusals + 1

    async def client(self) -> "Client":
        either: list[asyncio.Future[Any]] = [self._client, self.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self.task.done():
            raise ConnectionError
        return self._client.result()

    async def close(self) -> None:
        self._closing.cancel()
        await asyncio.wait([self.task])


class McpServer:
    """One server, shared by all of a process's rollouts."""

    def __init__(self, name: str, entry: McpEntry) -> None:
        self.name, self._entry = name, entry
        self._connection: _Connection | None = None
        self._restarting, self._calls = asyncio.Lock(), asyncio.Semaphore(_CALLS_AT_ONCE)
        self._keys = " ".join([*entry.env.values(), *entry.headers.values(), *entry.args, entry.url])
        close_at_the_end(self.close)

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _ask(self, request: Callable[["Client"], Awaitable[T]], seconds: float, what: str) -> T:
        """Returns the server's reply. An error that it replies with is raised as it is, and any other is ours."""
        from mcp import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError

        async with self._restarting:
            if self._connection is None or self._connection.task.done():
                self._connection = _Connection(self._entry)
            connection = self._connection
        refusals = connection.refusals
        try:
            async with asyncio.timeout(max(seconds, _LEAST_START_SECONDS)):
                client = await connection.client()
            async with asyncio.timeout(seconds):
                return await request(client)
        except TimeoutError:
            cause = f"did not answer {what} in time (tools.timeout_seconds = {seconds:g})"
        except Exception as error:
            is_lost = isinstance(error, ConnectionClosedError | RequestTimeoutError | SessionNotFoundError)
            if isinstance(error, MCPError) and not is_lost and connection.refusals == refusals:
                raise
            cause = f"failed during {what} ({connection.last_words or type(error).__name__})"
        async with self._restarting:
            await connection.close()
        if connection.output:  # it may name the server's command, so it stays in this process's log
            log.warning(f"the MCP server {self.name} last wrote: {connection.output}")
            connection.output = ""
        raise ServiceError(Fault.PASSING, f"The MCP server {self.name} {cause}. Check its entry in mcp.json.")

    async def tools(self, seconds: float) -> list[ServedTool]:
        from mcp import MCPError

        async def every_page(client: "Client") -> list[Any]:
            listed, cursor = [], None
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor, cache_mode="bypass")
                listed += page.tools
                if not (cursor := page.next_cursor):
                    break
            return listed

        try:
            listed = await self._ask(every_page, seconds, "the listing of its tools")
        except MCPError as error:
            cause = excerpt(scrub(str(error)))
            raise ServiceError(Fault.PASSING, f"The MCP server {self.name} does not list its tools: {cause}") from None
        return [
            ServedTool(
                name=re.sub(r'[\s"<>]', "_", tool.name),
                server=self.name,
                tool=tool.name,
                description=excerpt(scrub(tool.description or "", self._keys), _LONGEST_DESCRIPTION),
                arguments=tool.input_schema,
            )
            for tool in listed
        ]

    async def call(self, tool: str, arguments: dict[str, Any], seconds: float) -> str:
        """Returns a tool's result as text. Raises `Unusable` with what a working server says against the call."""
        from mcp import MCPError

        async def once() -> "CallToolResult":
            return await self._ask(lambda client: client.call_tool(tool, arguments), seconds, f"a call of {tool}")

        async def attempt() -> str:
            for is_last in (False, True):
                try:
                    result = await once()
                    break
                except MCPError as error:
                    # An error that comes again, from a server that is seen to work, is the call's own.
                    if all(known.tool != tool for known in await self.tools(seconds)):
                        raise ServiceError(Fault.PASSING, f"The MCP server {self.name} no longer has {tool}.") from None
                    if is_last or error.code == _INVALID_PARAMS:
                        raise Unusable(scrub(str(error), self._keys)) from None
            record("tools", Usage(calls=1))
            text = scrub(_text_of(result), self._keys)
            if result.is_error:
                raise Unusable(text or "The tool reported an error.")
            return text

        async with self._calls:
            return await paid_call("tools", attempt, endpoint=self.name)


def _text_of(result: "CallToolResult") -> str:
    def said(part: Any) -> str:
        text = getattr(getattr(part, "resource", part), "text", None)
        return str(text if text is not None else getattr(part, "uri", None) or f"[{part.type} left out]")

    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(said, result.content))


class McpServers:
    """The servers of this process's mcp.json, each started when it is first needed."""

    def __init__(self, environment: Environment) -> None:
        self._environment, self._servers = environment, dict[str, McpServer]()

    def __getitem__(self, name: str) -> McpServer:
        if name not in self._servers:
            self._servers[name] = McpServer(name, mcp_entry(self._environment, name))
        return self._servers[name]

    async def describe(self, settings: ToolSettings) -> list[ServedTool]:
        """Returns the tools that `tools.extra` asks for: all of a server's, or with SERVER/TOOL one of them."""
        found: dict[tuple[str, str], ServedTool] = {}
        for wanted in settings.served:
            server, _, only = wanted.partition("/")
            listed = await self[server].tools(settings.timeout_seconds)
            if not (chosen := [tool for tool in listed if only in ("", tool.tool.lower())]):
                has = ", ".join(tool.tool for tool in listed) or "none"
                raise ServiceError(Fault.FATAL, f"tools.extra: {wanted} names no tool. {server} has: {excerpt(has)}.")
            found |= {(server, tool.tool): tool for tool in chosen}
        taken = Counter([*registry.TABLES["tools"], *settings.extra_names, *(tool.name for tool in found.values())])
        return [
            tool.model_copy(update={"name": f"{tool.server}_{tool.name}"}) if taken[tool.name] > 1 else tool
            for tool in found.values()
        ]


def served_tool(definition: ServedTool, servers: McpServers) -> Tool:
    async def call(context: ToolContext, arguments: dict[str, Any]) -> Observation:
        _check(arguments, definition.arguments)
        text = await servers[definition.server].call(definition.tool, arguments, context.settings.timeout_seconds)
        return show_text(text, context.settings.max_result_chars)

    return Tool(definition.name, definition.description, definition.arguments, call)


def _check(arguments: dict[str, Any], schema: Mapping[str, Any]) -> None:
    """Raises for arguments that do not fit. A schema that cannot be applied here is left to its server."""
    import jsonschema
    import referencing

    try:
        validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
        problems = [": ".join([*map(str, error.path), error.message]) for error in validator.iter_errors(arguments)]
    except Exception:
        return
    if problems:
        raise wrong_arguments(problems)
