"""`mcp.json`: how this process reaches MCP servers. Nothing of it but the servers' names leaves the process."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from tgrpo.errors import InputError
from tgrpo.files import MEGABYTE, read_text
from tgrpo.scrubbing import guard_secrets
from tgrpo.settings.environment import Environment

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile("key|secret|token|password|authorization|cookie", re.IGNORECASE)


class McpEntry(BaseModel):
    """One server: a command that speaks on standard input and output, or an address of streamable HTTP."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    type: str = Field("", validation_alias=AliasChoices("type", "transport"))


def mcp_file(environment: Environment) -> Path:
    return Path(environment.tgrpo_mcp_config or "mcp.json").expanduser()


def _listed(environment: Environment) -> dict[str, Any]:
    """Returns the servers that are not disabled, by their names in lower case."""
    file = mcp_file(environment)
    if not environment.tgrpo_mcp_config and not file.exists():
        return {}
    try:
        content = json.loads(read_text(file, MEGABYTE))
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}: not valid JSON ({error.msg}). Mend the line.") from None
    except RecursionError:
        content = None
    content = _lower_keys(content)
    servers = content.get("mcpservers", content.get("servers"))
    if not isinstance(servers, dict) or not all(isinstance(entry, dict) for entry in servers.values()):
        raise InputError(f'{file}: write {{"mcpServers": {{"NAME": {{"command": ..., "args": [...]}}}}}}.')
    return {name: entry for name, entry in _lower_keys(servers).items() if not entry.get("disabled")}


def _lower_keys(value: object) -> dict[str, Any]:
    return {key.strip().lower(): item for key, item in value.items()} if isinstance(value, dict) else {}


def mcp_server_names(environment: Environment) -> list[str]:
    return list(_listed(environment))


def mcp_entry(environment: Environment, name: str) -> McpEntry:
    """Returns a server's entry, with ${VARIABLE} filled in and its folder made absolute."""
    file = mcp_file(environment)
    where = f"{file}, server {name}"

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value

    def look_up(found: re.Match[str]) -> str:
        if (value := os.environ.get(found[1]) or found[2]) is None:
            raise InputError(f"{where}: {found[1]} is not set. Put it in .env.")
        _guard({found[1]: value})
        return value

    if (given := _listed(environment).get(name)) is None:
        raise InputError(f"{file} has no server {name}.")
    try:
        entry = McpEntry.model_validate(filled(given))
    except ValidationError as error:  # its own text would show the values
        raise InputError(f"{where}: {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    if entry.type.lower() == "sse":
        raise InputError(f"{where}: the SSE transport is not supported. Give its address for streamable HTTP.")
    if bool(entry.command) == bool(re.match("https?://", entry.url)):
        raise InputError(f'{where}: give either a "command", or a "url" that starts with http.')
    _guard(entry.env | entry.headers)
    guard_secrets("URL", entry.url)
    return entry.model_copy(update={"cwd": str((file.parent / Path(entry.cwd).expanduser()).resolve())})


def _guard(values: Mapping[str, str]) -> None:
    for name, value in values.items():
        if _SECRET_NAME.search(name):
            guard_secrets("API_KEY", value.rpartition(" ")[2])
