"""MCP servers as tools. One that dies or hangs is started again, and the policy hears only of its own faults."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from tgrpo.core import registry
from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.log import log
from tgrpo.core.records import Observation
from tgrpo.core.schema import Usage
from tgrpo.core.scrubbing import scrub
from tgrpo.core.settings.config import ServedTool, ToolSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.mcp import McpEntry, mcp_entry
from tgrpo.core.text import excerpt
from tgrpo.runtime.calls import paid_call, record
from tgrpo.runtime.closing import close_at_the_end
from tgrpo.runtime.faults import error_for
from tgrpo.runtime.http import Reply
from tgrpo.tools.base import Tool, ToolContext, Unusable, WrongArguments
from tgrpo.tools.crashes import Crash, CrashGuard, too_slow
from tgrpo.tools.observations import show_text

if TYPE_CHECKING:
    from mcp import Client

    from tgrpo.tools.mcp.connection import Connection

T = TypeVar("T")

_INVALID_PARAMS = -32602
_LEAST_START_SECONDS = 60  # a server's first start may download it
_CALLS_AT_ONCE = 16  # many servers take one at a time, and a long line at one would look like a hang
_MAX_PAGES, _LONGEST_DESCRIPTION = 100, 2000
_CHECK_ENTRY = "Check its entry in mcp.json."


class McpServer:
    """One server, shared by all of a process's rollouts."""

    def __init__(self, name: str, entry: McpEntry) -> None:
        self.name, self._entry, self._title = name, entry, f"The MCP server {name}"
        self._connection: Connection | None = None
        self._restarting, self._calls = asyncio.Lock(), asyncio.Semaphore(_CALLS_AT_ONCE)
        self._guard = CrashGuard[str](self._title)
        self._keys = " ".join([*entry.env.values(), *entry.headers.values(), *entry.args, entry.url])
        close_at_the_end(self.close)

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _stop(self, connection: "Connection") -> None:
        if output := await connection.close():  # it may name the server's command, so it stays in this process's log
            log.warning(f"the MCP server {self.name} last wrote: {output}")

    async def _connect(self, seconds: float) -> tuple["Connection", "Client"]:
        """Starts the server if it is not running, or if it has failed a request and has no others in hand."""
        from tgrpo.tools.mcp.connection import Connection, http_refusal

        async with self._restarting:
            if (old := self._connection) and (old.task.done() or (old.is_spent and not old.requests)):
                await self._stop(old)
                self._connection = None
            connection = self._connection = self._connection or Connection(self._entry)
        try:
            async with asyncio.timeout(seconds := max(seconds, _LEAST_START_SECONDS)):
                return connection, await connection.client()
        except TimeoutError:
            cause = f"did not start within {seconds:g} s. If it needs longer, raise tools.timeout_seconds."
        except Exception as error:
            if reply := http_refusal(error):
                raise self._refused(reply) from None
            cause = f"failed to {'start' if self._entry.command else 'connect'} ({_kind_of(error)}). {_CHECK_ENTRY}"
        await self._stop(connection)
        raise ServiceError(Fault.TRANSIENT, f"{self._title} {cause}")

    def _refused(self, reply: Reply) -> ServiceError:
        message = f"{self._title} answered HTTP {reply.http_status}."
        where = 'the key in its "headers" in mcp.json (OAuth is not supported)'
        return error_for(reply.http_status, reply.complaint, message, where, reply.retry_after)

    async def _ask(self, request: Callable[["Client"], Awaitable[T]], seconds: float, *, is_call: bool) -> T:
        """Returns the server's reply. An error that it replies with is raised as it is, and no reply as a `Crash`."""
        from mcp import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError

        from tgrpo.tools.mcp.connection import http_refusal

        connection, client = await self._connect(seconds)
        connection.requests += 1
        try:
            async with asyncio.timeout(seconds):
                return await request(client)
        except (TimeoutError, RequestTimeoutError):
            connection.is_spent = True
            raise too_slow(seconds) from None
        except Exception as error:
            if reply := http_refusal(error):
                if is_call and reply.http_status in (403, 500):  # servers and firewalls also answer so to one argument
                    raise Crash(f"was answered with HTTP {reply.http_status}", _CHECK_ENTRY) from None
                raise self._refused(reply) from None
            is_lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
            if isinstance(error, MCPError) and not is_lost:
                raise
            connection.is_spent = True
            what = "ended with the server's exit or a lost connection" if is_lost else f"failed ({_kind_of(error)})"
            raise Crash(what, _CHECK_ENTRY) from None
        finally:
            connection.requests -= 1

    async def tools(self, seconds: float) -> list[ServedTool]:
        """Returns the server's tools, without those that mcp.json turns off."""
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
            listed = await self._ask(every_page, seconds, is_call=False)
        except MCPError as error:
            cause = excerpt(scrub(str(error)))
            raise ServiceError(Fault.TRANSIENT, f"{self._title} does not list its tools: {cause}") from None
        except Crash as crash:
            if self._connection and not self._connection.requests:
                await self._stop(self._connection)
            message = f"{self._title} failed to list its tools: the request {crash}. {crash.advice}"
            raise ServiceError(Fault.TRANSIENT, message) from None
        return [
            ServedTool(
                name=re.sub(r'[\s"<>]', "_", tool.name),
                server=self.name,
                tool=tool.name,
                description=excerpt(scrub(tool.description or "", self._keys), _LONGEST_DESCRIPTION),
                arguments=tool.input_schema,
            )
            for tool in listed
            if self._entry.offers(self.name, tool.name)
        ]

    def require(self, tool: str) -> None:
        """Raises if mcp.json turns off a tool that an agent was given."""
        if not self._entry.offers(self.name, tool):
            advice = "Allow it there, or start a new run whose tools.extra leaves it out."
            raise ServiceError(Fault.FATAL, f"mcp.json turns off {tool} of the server {self.name}. {advice}")

    async def call(self, tool: str, arguments: dict[str, Any], seconds: float) -> str:
        """Returns a tool's result as text. Raises `Unusable` for what is the call's own fault."""
        from mcp import MCPError

        async def has_the_tool() -> None:
            if all(known.tool != tool for known in await self.tools(seconds)):
                raise ServiceError(Fault.TRANSIENT, f"{self._title} no longer has {tool}.")

        async def attempt() -> str:
            for is_last in (False, True):
                try:
                    result = await self._ask(lambda client: client.call_tool(tool, arguments), seconds, is_call=True)
                    break
                except MCPError as error:
                    # An error that comes again, from a server that is seen to work, is the call's own.
                    await has_the_tool()
                    if is_last or error.code == _INVALID_PARAMS:
                        raise Unusable(scrub(str(error), self._keys)) from None
            record("tools", Usage(calls=1))
            text = scrub("".join(getattr(part, "text", "") for part in result.content), self._keys)
            if result.is_error:
                raise Unusable(text or "The tool reported an error.")
            return text

        self.require(tool)
        async with self._calls:
            return await self._guard.run(
                f"{tool} {json.dumps(arguments, ensure_ascii=False, sort_keys=True)}",
                lambda: paid_call("tools", attempt, endpoint=self.name),
                recover=lambda: paid_call("tools", has_the_tool, endpoint=self.name),
            )


def _kind_of(error: Exception) -> str:
    """Names an error without its text, which may hold an address or a key."""
    return getattr(error, "strerror", None) or type(error).__name__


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
            if only:
                self[server].require(only)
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
        raise WrongArguments(*problems)
