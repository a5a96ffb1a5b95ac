"""Finding out what the MCP servers of `tools.extra` offer. Only workers know how to reach them."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tgrpo.core.errors import InputError, ServiceError
from tgrpo.core.log import log
from tgrpo.core.settings.config import Config, ServedTool, ToolSettings
from tgrpo.runtime.closing import closing_clients
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import Text
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.background import blocking
from tgrpo.session.configuring import Invocation
from tgrpo.session.workers import missing_here
from tgrpo.session.workload import Workload
from tgrpo.tools.jobs import LIST_TOOLS
from tgrpo.tools.mcp.servers import McpServers


def with_tool_definitions(invocation: Invocation, config: Config, earlier: ToolSettings | None = None) -> Config:
    """Returns the config with `tools.definitions` filled in.

    Those of a checkpoint, or of an `earlier` start of the run, stay as they are, since its prompt describes them.
    """
    settings = config.tools
    if earlier and earlier.extra == settings.extra:
        definitions = earlier.definitions
    elif _describes(settings):
        return config
    elif not settings.served:
        definitions = ()
    else:
        bare = config.model_copy(update={"tools": settings.model_copy(update={"definitions": ()})})
        definitions = tuple(blocking(_described)(invocation, bare))
        log.info(f"The MCP servers offer: {', '.join(tool.name for tool in definitions)}")
    return config.model_copy(update={"tools": settings.model_copy(update={"definitions": definitions})})


def _describes(settings: ToolSettings) -> bool:
    """Returns whether each definition is asked for, and all that is asked for has one."""
    names = [{tool.server, f"{tool.server}/{tool.tool.lower()}"} for tool in settings.definitions]
    wanted = set(settings.served)
    return all(own & wanted for own in names) and wanted <= set().union(*names)


async def _described(invocation: Invocation, config: Config) -> Sequence[ServedTool]:
    environment = invocation.environment
    if missing := missing_here(environment, config, [LIST_TOOLS]):
        raise InputError("\n".join(missing))
    if not environment.tgrpo_redis_url:
        try:
            async with closing_clients():
                return await McpServers(environment).describe(config.tools)
        except ServiceError as error:
            raise InputError(str(error)) from None

    async def ask(jobs: Jobs, _: None) -> Sequence[ServedTool]:
        return (await jobs.call(LIST_TOOLS, "tools", Text(text=""))).tools

    with tempfile.TemporaryDirectory(prefix="tgrpo-tools-") as folder:
        workload = Workload(replace(invocation, show_status=None), Path(folder), RunSpec(config=config), [LIST_TOOLS])
        return (await workload.for_each([None], ask, "listing tools"))[0]
