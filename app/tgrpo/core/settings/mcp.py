"""`mcp.json`: how this process reaches MCP servers. Nothing of it but the servers' names leaves the process.

It may be an editor's file. Each field of an entry is honoured, or named in a warning, or refused.
"""

import re
import shlex
import shutil
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import json5
from pydantic import BaseModel, ConfigDict, ValidationError

from tgrpo.core.errors import InputError
from tgrpo.core.files import MEGABYTE, read_text
from tgrpo.core.log import log
from tgrpo.core.scrubbing import guard_secrets
from tgrpo.core.settings.environment import Environment, read_dotenv
from tgrpo.core.settings.mcp_variables import Variables, guard_named_secrets
from tgrpo.core.text import suggestion
from tgrpo.core.values import dig, list_at

_EDITORS_FOLDERS = (".vscode", ".cursor", ".zed", ".roo", ".gemini", ".windsurf", ".kilocode", ".amazonq", ".claude")
_OTHER_NAMES = {
    "env": ("environment",),
    "cwd": ("workingDirectory",),
    "url": ("serverUrl", "httpUrl"),
    "headers": ("httpHeaders",),
    "type": ("transport", "transportType"),
    "includeTools": ("allowedTools", "enabledTools", "tools"),
    "disabledTools": ("excludeTools", "blockedTools"),
}
_LABELS = (
    *("name", "title", "description", "comment", "note", "notes", "remarks"),
    *("icon", "version", "gallery", "source", "schema"),
)
_WITHOUT_EFFECT = {
    **dict.fromkeys(
        ("autoApprove", "alwaysAllow", "trust"),
        'Nobody is asked to approve a call; "includeTools" limits which tools are offered.',
    ),
    **dict.fromkeys(("timeout", "requestTimeout", "startupTimeout"), "The setting tools.timeout_seconds applies."),
    **dict.fromkeys(("dev", "watchPaths"), "A server is not restarted when its files change."),
}


class McpEntry(BaseModel):
    """One server: a command that speaks on standard input and output, or an address of streamable HTTP."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    envFile: str = ""
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    enabled: bool = True
    disabled: bool = False
    includeTools: tuple[str, ...] = ("*",)
    disabledTools: tuple[str, ...] = ()

    def offers(self, server: str, tool: str) -> bool:
        """Returns whether the lists of tools allow one. They hold names or patterns, with or without the server's."""
        names = [f"{prefix}{tool}".lower() for prefix in ("", f"{server}_", f"{server}/", f"mcp__{server}__")]

        def is_in(patterns: Iterable[str]) -> bool:
            return any(fnmatchcase(name, pattern.lower()) for pattern in patterns for name in names)

        return is_in(self.includeTools) and not is_in(self.disabledTools)


def mcp_file(environment: Environment) -> Path:
    return Path(environment.tgrpo_mcp_config or "mcp.json").expanduser()


def _plain(name: object) -> str:
    """Returns a field's name without case or punctuation."""
    return re.sub(r"[\W_]", "", str(name).lower())


def _read(environment: Environment) -> dict[str, Any]:
    """Returns the file's sections by their plain names."""
    file = mcp_file(environment)
    if not environment.tgrpo_mcp_config and not file.exists():
        return {"mcpservers": {}}
    try:
        content = json5.loads(read_text(file, MEGABYTE) or "{}", allow_duplicate_keys=False)
    except ValueError as error:
        if place := re.match(r"<string>:(\d+) .* at column (\d+)", str(error), re.DOTALL):
            raise InputError(f"{file}, line {place[1]}: not valid JSON at column {place[2]}. Mend the line.") from None
        raise InputError(f"{file}: {error}. Mend the file.") from None
    except RecursionError:
        content = None
    return {_plain(name): section for name, section in content.items()} if isinstance(content, dict) else {}


def _servers(content: dict[str, Any], file: Path) -> dict[str, dict[str, Any]]:
    """Returns the entries that are turned on, by their names in lower case."""
    sections = [content.get(name) for name in ("mcpservers", "servers", "contextservers")]
    sections.append(dig(content, "mcp", "servers") or content.get("mcp"))  # VS Code's settings; OpenCode
    if not (sections := [section for section in sections if isinstance(section, dict)]):
        raise InputError(f'{file}: write {{"mcpServers": {{"NAME": {{"command": ..., "args": [...]}}}}}}.')
    entries: dict[str, dict[str, Any]] = {}
    for name, entry in (item for section in sections for item in section.items()):
        if entry and isinstance(entry, dict) and entries.setdefault(name.strip().lower(), entry) != entry:
            raise InputError(f"{file} has two servers called {name}. Rename one.")
    lists = [("mcp", "excluded"), ("disabledmcpservers",), ("disabledmcpjsonservers",)]
    excluded = {str(name).lower() for path in lists for name in list_at(content, *path)}
    allowed = {str(name).lower() for name in list_at(content, "mcp", "allowed") or entries}
    return {name: entry for name, entry in entries.items() if name in allowed - excluded and not _is_off(entry)}


def _is_off(entry: dict[str, Any]) -> bool:
    switches = {_plain(name): value for name, value in entry.items() if _plain(name) in ("enabled", "disabled")}
    try:
        read = McpEntry.model_validate(switches)
    except ValidationError:  # it is named when the server is used
        return False
    return read.disabled or not read.enabled


def mcp_server_names(environment: Environment) -> list[str]:
    return list(_servers(_read(environment), mcp_file(environment)))


def _fields(given: dict[str, Any], where: str) -> dict[str, Any]:
    """Returns an entry's fields under the names that `McpEntry` has for them."""
    known = McpEntry.model_fields
    own_names = {_plain(name): field for field in known for name in (field, *_OTHER_NAMES.get(field, ()))}
    notes = {_plain(name): note for name, note in _WITHOUT_EFFECT.items()}
    if isinstance(command := given.get("command"), dict):  # Zed's older form
        given = given | {"command" if name == "path" else name: value for name, value in command.items()}
    fields: dict[str, Any] = {}
    for name, value in given.items():
        if value is not None and (field := own_names.get(_plain(name))):
            if fields.setdefault(field, value) != value:
                raise InputError(f'{where}: "{name}" and another field both give its {field}. Keep one.')
        elif not value or _plain(name) in ("", *_LABELS):
            continue
        elif note := notes.get(_plain(name)):
            log.warning(f'{where}: "{name}" has no effect here. {note}')
        else:
            raise InputError(f'{where}: "{name}" is not supported.{suggestion(name, known) or " Remove it."}')
    if isinstance(words := fields.get("command"), list) and words and "args" not in fields:
        fields |= {"command": words[0], "args": words[1:]}
    if isinstance(env := fields.get("env"), dict):  # VS Code allows null, for a variable that is not set
        fields["env"] = {name: str(v).lower() if isinstance(v, bool) else v for name, v in env.items() if v is not None}
    return fields


def mcp_entry(environment: Environment, name: str) -> McpEntry:
    """Returns a server's entry, with its variables and its envFile filled in, and its folder made absolute."""
    file, content = mcp_file(environment), _read(environment)
    where, workspace = f"{file}, server {name}", _workspace(file)
    if (given := _servers(content, file).get(name)) is None:
        raise InputError(f"{file} has no server {name} that is turned on.")
    inputs = [*list_at(content, "inputs"), *list_at(content, "mcp", "inputs")]
    variables = Variables(where, workspace, {str(item.get("id")): item for item in inputs if isinstance(item, dict)})
    try:
        entry = McpEntry.model_validate(variables.fill(_fields(given, where)))
    except ValidationError as error:  # its own text would show the values
        raise InputError(f"{where}: {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    if entry.disabled or not entry.enabled:
        raise InputError(f"{where} is turned off.")
    if _plain(entry.type) not in ("", "stdio", "local", "http", "streamablehttp", "streamable", "remote"):
        kind = entry.type.upper()
        raise InputError(
            f'{where}: the {kind} transport is not supported. Give "type": "http", and its address for that.'
        )
    if bool(entry.command) == bool(re.match("https?://", entry.url)):
        raise InputError(f'{where}: give either a "command", or a "url" that starts with http.')
    folder, env = (workspace / Path(entry.cwd).expanduser()).resolve(), entry.env
    if entry.command and not folder.is_dir():
        raise InputError(f'{where}: its "cwd", {folder}, is not a folder.')
    if entry.envFile:
        if not (env_file := workspace / Path(entry.envFile).expanduser()).is_file():
            raise InputError(f'{where}: its "envFile", {env_file}, is not a file.')
        env = read_dotenv(env_file) | env
    guard_named_secrets(env | entry.headers)
    guard_secrets("URL", entry.url)
    command, *args = _command_line(entry, folder, where)
    start = {"command": command, "args": tuple(args), "cwd": str(folder), "env": env}
    return entry.model_copy(update=start | {"disabledTools": (*entry.disabledTools, *_denied_tools(content, name))})


def _denied_tools(content: dict[str, Any], server: str) -> list[str]:
    """Returns the tools that the file turns off outside any entry, as Claude's, Gemini's and OpenCode's settings do."""
    lists = [("disabledtools",), ("excludetools",), ("tools", "exclude"), ("permissions", "deny")]
    denied = [str(name) for path in lists for name in list_at(content, *path)]
    if isinstance(switches := content.get("tools"), dict):
        denied += [name for name, is_on in switches.items() if is_on is False]
    return ["*" if name.lower() == f"mcp__{server}" else name for name in denied]


def _workspace(file: Path) -> Path:
    """Returns the file's folder, or for an editor's file the project that it belongs to."""
    folder = file.absolute().parent
    if folder.name not in _EDITORS_FOLDERS:
        return folder
    return Path.cwd() if folder.parent == Path.home() else folder.parent


def _command_line(entry: McpEntry, folder: Path, where: str) -> list[str]:
    """Cursor and others take a whole line as the command."""
    if entry.args or " " not in entry.command or shutil.which(folder / entry.command):
        return [entry.command, *entry.args]
    try:
        return shlex.split(entry.command)
    except ValueError:
        raise InputError(f'{where}: its "command" has a quote that is not closed.') from None
