"""What a run needs that the compose stack's containers may lack.

`make train` also runs this module inside a container, with the run's needs as its argument, and reads a problem
from each line that it prints.
"""

import ipaddress
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.environment import Environment, load_environment
from tgrpo.core.settings.mcp import mcp_entry, mcp_file, mcp_server_names
from tgrpo.rewards.jobs import ENTAIL, judging_kinds

Part = tuple[registry.Table, str]


def _parts(config: Config) -> list[Part]:
    """Returns the backends, tools and reward method that a run's workers use."""
    parts: list[Part] = [("policies", config.policy.backend), ("judges", str(config.judge.backend))]
    parts.append(("rewards", config.reward.method))
    if config.rubrics.evolve:
        parts.append(("judges", config.rubrics.backend))
    if config.offers_tools:
        tools = registry.load("tasks", config.task.kind).tools
        parts += [("search", config.tools.search)] * config.searches
        parts += [("tools", name) for name in (*tools, *config.tools.extra) if name not in config.tools.served]
    return parts


def _servers(config: Config) -> list[str]:
    return sorted({name.partition("/")[0] for name in config.tools.served})


def is_loopback(address: str) -> bool:
    """Returns whether an address, or a proxy's bare host:port, names the machine that uses it."""
    try:
        host = (urlsplit(address if "//" in address else f"//{address}").hostname or "").rstrip(".")
        if host.rpartition(".")[2] == "localhost":
            return True
        number = ipaddress.ip_address(host)
    except ValueError:
        return False
    return number.is_loopback or number.is_unspecified


def reasons_to_stay_on_the_host(config: Config, environment: Environment, variables: Mapping[str, str]) -> list[str]:
    """Returns one sentence for each thing that the run uses and that only this machine has."""
    parts = _parts(config)
    reasons = [
        f"The {name} backend needs torch or this machine's files, and the image has neither."
        for table, name in parts
        if registry.spec(table, name).is_local
    ]
    if ENTAIL in judging_kinds(config):
        reasons.append("support.backend = local needs torch, and the image has none.")
    if Path(config.tokenizer).is_dir():
        reasons.append(f"The tokenizer is in {config.tokenizer}, a folder of this machine.")
    if (servers := _servers(config)) and mcp_file(environment).is_file():
        entries = (mcp_entry(environment, name) for name in servers if name in mcp_server_names(environment))
        commands = "".join(sorted({f", with its command {entry.command}" for entry in entries if entry.command}))
        reasons.append(f"{mcp_file(environment)} and its variables are on this machine{commands}.")
    reasons += [
        f"{variable} is a loopback address, which in a container names the container. "
        "To use the stack, give the server an address that containers reach, such as host.docker.internal."
        for part in parts
        for variable in registry.spec(*part).addresses
        if is_loopback(variables.get(variable, ""))
    ]
    return list(dict.fromkeys(reasons))


class Additions(Record):
    """What a run needs that only the user can have put in the containers."""

    plugins: tuple[Part, ...]
    servers: tuple[str, ...]

    @classmethod
    def of(cls, config: Config) -> Self:
        plugins = [(table, name) for table, name in _parts(config) if name not in registry.TABLES[table]]
        return cls(plugins=tuple(plugins), servers=tuple(_servers(config)))

    def missing_here(self, environment: Environment) -> list[str]:
        """Returns one sentence for each of them that would fail in this process's container."""
        problems = [
            f"The plugin {name} is not installed. Add its package to the Dockerfile."
            for table, name in self.plugins
            if name not in registry.names(table)
        ]
        return problems + [problem for name in self.servers if (problem := _server_problem(environment, name))]


def _server_problem(environment: Environment, name: str) -> str:
    try:
        entry = mcp_entry(environment, name)
    except InputError as error:
        return f"{error} The rollout service has only the files and variables that docker-compose.yml gives it."
    program = Path(entry.cwd, entry.command) if "/" in entry.command else entry.command
    if entry.command and not shutil.which(program, path=entry.env.get("PATH")):
        return f"The MCP server {name} needs {entry.command}, which the image lacks. Add it to the Dockerfile."
    if is_loopback(entry.url):
        return f"The MCP server {name} has a loopback address, which names the container. Try host.docker.internal."
    return ""


if __name__ == "__main__":
    for line in Additions.model_validate_json(sys.argv[1]).missing_here(load_environment()):
        print(line)
