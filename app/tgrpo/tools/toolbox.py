"""A run's tools: describing them to the policy, and going from its call to what it sees."""

import json
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tgrpo.core import registry
from tgrpo.core.errors import TgrpoError, first_leaf
from tgrpo.core.open_files import has_too_many_files
from tgrpo.core.records import Observation, ToolCall
from tgrpo.core.scrubbing import scrub
from tgrpo.core.settings.config import Config, ServedTool, ToolSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.core.text import digest, excerpt
from tgrpo.core.values import dig
from tgrpo.tools.base import Tool, ToolContext, Unusable, WrongArguments, arguments_from, text_argument
from tgrpo.tools.crashes import Crash, CrashGuard
from tgrpo.tools.functions import tool_from
from tgrpo.tools.jina import JinaReader
from tgrpo.tools.mcp.servers import McpServers, served_tool
from tgrpo.tools.observations import escape_tags, show_failure
from tgrpo.tools.scholarly import SemanticScholar

_SHOWN_OF_A_SCHEMA = (
    *("properties", "required", "$defs", "definitions", "$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("patternProperties", "dependencies", "dependentRequired", "dependentSchemas"),
)


def tool_named(name: str) -> Tool:
    found = registry.load("tools", name)
    return found if isinstance(found, Tool) else tool_from(name, found)


def with_extra_tools(prompt: str, settings: ToolSettings) -> str:
    """Returns a system prompt that also says how to call each further tool."""
    own = (tool_named(name) for name in settings.extra if name not in settings.served)
    tools: list[Tool | ServedTool] = [*own, *settings.definitions]
    if not tools:
        return prompt
    return "\n".join([prompt, "", "These tools can be called too, and may stand in for a search:", *map(_usage, tools)])


def _usage(tool: Tool | ServedTool) -> str:
    schema = {key: tool.arguments[key] for key in _SHOWN_OF_A_SCHEMA if tool.arguments.get(key)}
    if isinstance(others := tool.arguments.get("additionalProperties"), dict) and others:
        schema["additionalProperties"] = others
    properties = list(dig(schema, "properties") or ())
    if not schema or (len(properties) == 1 and text_argument(schema)):
        notes = (dig(schema, "properties", name, key) for name in properties for key in ("description", "enum"))
        shown, how = properties[0] if properties else "{}", "".join(f" ({note})" for note in notes if note)
    else:
        shown = "{...}"
        how = f" Its arguments are a JSON object with this schema: {json.dumps(schema, ensure_ascii=False)}"
    return f'- <call_tool name="{tool.name}">{escape_tags(shown)}</call_tool> {escape_tags(tool.description + how)}'


@dataclass(frozen=True)
class Toolbox:
    """The tools that a run offers, by name."""

    context: ToolContext
    tools: Mapping[str, Tool]
    origin: str = ""  # a digest of where results come from, so that two servers never share a cached one
    _guards: dict[str, CrashGuard[Observation]] = field(default_factory=dict, init=False, compare=False)

    async def use(self, call: ToolCall) -> Observation:
        """Runs a call. What the policy got wrong comes back as a result; a provider's fault is raised."""
        if (tool := self.tools.get(call.tool)) is None:
            choices = " or ".join(f'name="{name}"' for name in self.tools)
            return show_failure(f"There is no such tool. Use {choices}.")
        if not call.argument:
            return show_failure("The call is empty.")
        if call.tool not in self._guards:
            self._guards[call.tool] = CrashGuard(f"The tool {call.tool}")
        try:
            return await self._guards[call.tool].run(f"{call.tool} {call.argument}", lambda: self._run(tool, call))
        except Unusable as reason:
            return show_failure(scrub(str(reason)))

    async def _run(self, tool: Tool, call: ToolCall) -> Observation:
        try:
            return await tool.call(self.context, _arguments_of(tool, call.argument))
        except (Exception, SystemExit) as raised:
            error = first_leaf(raised)
            if isinstance(error, Crash | TgrpoError | Unusable) or has_too_many_files(error):
                raise error from error.__cause__
            what = excerpt(scrub(f"raised {type(error).__name__}: {error}")).rstrip(":. ")
            trace = "".join(traceback.format_exception(error, limit=-4))
            raise Crash(what, "The log shows where.", trace) from None


def _arguments_of(tool: Tool, written: str) -> dict[str, Any]:
    # A search may well be for something in braces.
    if (arguments := arguments_from(written, tool.arguments, prefers_text=tool.is_cached)) is None:
        raise WrongArguments
    return arguments


@lru_cache(maxsize=8)
def tools_by_name(names: tuple[str, ...], settings: ToolSettings) -> dict[str, Tool | ServedTool]:
    """Returns what is known of each tool without reaching its server."""
    served = {tool.name: tool for tool in settings.definitions}
    return {name: served.get(name) or tool_named(name) for name in names}


def function_tools(config: Config) -> list[dict[str, Any]]:
    """Returns the built-in agent's tools in OpenAI's form."""
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": {"type": "object", **tool.arguments}}
        for tool in tools_by_name(config.tool_names, config.tools).values()
    )
    return [{"type": "function", "function": function} for function in functions]


def make_toolbox(config: Config, environment: Environment, servers: McpServers | None = None) -> Toolbox:
    """Builds the run's search provider. One that cannot read pages leaves that to Jina."""
    settings = config.tools
    if plugin := registry.plugins("search").get(settings.search):
        provider = plugin.load()()
    else:
        provider = registry.load("search", settings.search)(settings, environment)
    reader = provider if hasattr(provider, "read") else JinaReader(environment)
    papers = SemanticScholar(environment)
    origin = digest(settings.search, getattr(provider, "url", ""), environment.jina_reader_base_url, papers.url)
    context = ToolContext(settings, provider, reader, papers=papers)
    served = {tool.name: served_tool(tool, servers or McpServers(environment)) for tool in settings.definitions}
    return Toolbox(context, {name: served.get(name) or tool_named(name) for name in config.tool_names}, origin)
