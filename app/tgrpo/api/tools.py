"""Finding out what the MCP servers of `tools.extra` offer. Only workers know how to reach them."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tgrpo.api.background import BackgroundLoop
from tgrpo.api.configuring import Invocation
from tgrpo.api.session import missing_here
from tgrpo.api.workload import Workload
from tgrpo.errors import InputError, ServiceError
from tgrpo.jobs.client import Jobs
from tgrpo.jobs.kinds import LIST_TOOLS, Text
from tgrpo.jobs.spec import RunSpec
from tgrpo.log import log
from tgrpo.services.closing import closing_clients
from tgrpo.settings.config import Config, ServedTool, ToolSettings
from tgrpo.tools.mcp_servers import McpServers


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
        with closing(BackgroundLoop()) as loop:
            definitions = tuple(loop.run(_described(invocation, bare)))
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
