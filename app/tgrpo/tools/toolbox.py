"""A run's tools: describing them to the policy, and going from its call to what it sees."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from tgrpo import registry
from tgrpo.settings.config import Config
from tgrpo.settings.environment import Environment
from tgrpo.tasks.base import task_for
from tgrpo.tasks.observations import Observation, show_failure
from tgrpo.tasks.protocol import Call
from tgrpo.text import digest
from tgrpo.tools.base import Tool, ToolContext, Unusable
from tgrpo.tools.functions import tool_from
from tgrpo.tools.jina import JinaReader


def tool_named(name: str) -> Tool:
    found = registry.load("tools", name)
    return found if isinstance(found, Tool) else tool_from(name, found)


def with_extra_tools(prompt: str, names: Sequence[str]) -> str:
    """Returns a system prompt that also says how to call each further tool."""
    lines = []
    for tool in map(tool_named, names):
        schema = tool.arguments.model_json_schema()
        schema = {key: schema[key] for key in ("properties", "required", "$defs") if schema.get(key)}
        how = "" if tool.text_argument else f" Its arguments are a JSON object with this schema: {json.dumps(schema)}"
        lines.append(
            f'- <call_tool name="{tool.name}">{tool.text_argument or "{...}"}</call_tool> {tool.description}{how}'
        )
    return (
        "\n".join([prompt, "", "These tools can be called too, and may stand in for a search:", *lines])
        if lines
        else prompt
    )


@dataclass(frozen=True)
class Toolbox:
    """The tools that a run offers, by name."""

    context: ToolContext
    tools: Mapping[str, Tool]
    origin: str = ""  # a digest of where results come from, so that two servers never share a cached one

    async def use(self, call: Call) -> Observation:
        """Runs a call. What the policy got wrong comes back as a result; a provider's fault is raised."""
        if (tool := self.tools.get(call.tool)) is None:
            choices = " or ".join(f'name="{name}"' for name in self.tools)
            return show_failure(f"There is no such tool. Use {choices}.")
        if not call.argument:
            return show_failure("The call is empty.")
        try:
            return await tool.call(self.context, _arguments_of(tool, call.argument))
        except Unusable as reason:
            return show_failure(str(reason))


def _arguments_of(tool: Tool, written: str) -> Any:
    try:
        return tool.arguments.model_validate_json(written)
    except ValidationError as error:
        if tool.text_argument:
            return tool.arguments.model_validate({tool.text_argument: written})
        problems = (": ".join([*map(str, problem["loc"]), problem["msg"]]) for problem in error.errors())
        raise Unusable(f"The arguments must be a JSON object that fits the tool. {'; '.join(problems)}.") from None


def make_toolbox(config: Config, environment: Environment) -> Toolbox:
    """Builds the run's search provider. One that cannot read pages leaves that to Jina."""
    settings = config.tools
    if plugin := registry.plugins("search").get(settings.search):
        provider = plugin.load()()
    else:
        provider = registry.load("search", settings.search)(settings, environment)
    reader, task = provider if hasattr(provider, "read") else JinaReader(environment), task_for(config)
    origin = digest(settings.search, getattr(provider, "url", ""), environment.jina_reader_base_url)
    context = ToolContext(settings, provider, reader, keeps_hits_apart=task.cites)
    return Toolbox(context, {name: tool_named(name) for name in task.tools}, origin)
