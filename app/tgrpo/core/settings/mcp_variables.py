"""The variables that editors allow in an entry of `mcp.json`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.scrubbing import guard_secrets

# ${NAME}, ${KIND:NAME} and ${NAME:-default}, or OpenCode's {env:NAME}. Other shell syntax is left for a shell.
_VARIABLE = re.compile(
    r"\$\{(?:(?P<kind>\w+):(?=[A-Za-z_.~/]))?(?P<name>(?(kind)[^}]+?|(?:\w+|/)))(?::-(?P<default>[^}]*))?\}"
    r"|\{(?P<bare_kind>env|file):(?P<bare_name>[^}]+)\}"
)
_WITHOUT_BRACES = re.compile(r"^(Bearer )?\$([A-Z][A-Z0-9_]+)$")
_SECRET_NAME = re.compile("key|secret|token|password|authorization|cookie", re.IGNORECASE)


@dataclass(frozen=True)
class Variables:
    """What is known where one entry is read."""

    where: str
    workspace: Path
    inputs: Mapping[str, Mapping[str, Any]]  # VS Code's questions to its user, by id

    def fill(self, value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self.fill(item, field or key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, field) for item in value]
        if isinstance(value, str) and field in ("env", "headers"):
            value = _WITHOUT_BRACES.sub(r"\1${\2}", value)
        return _VARIABLE.sub(self._look_up, value) if isinstance(value, str) else value

    def _look_up(self, found: re.Match[str]) -> str:
        kind, name = found["kind"] or found["bare_kind"], found["name"] or found["bare_name"]
        places: dict[str, Path | str] = {"userHome": Path.home(), "workspaceFolderBasename": self.workspace.name}
        places |= dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), self.workspace)
        places |= dict.fromkeys(("pathSeparator", "/"), os.sep)
        if not kind and (place := places.get(name)):
            return str(place)
        variable, default, why = name, found["default"], ""
        if kind == "input":
            variable, why = "MCP_INPUT_" + re.sub(r"\W", "_", name).upper(), f", which stands for {found[0]},"
            default = self.inputs.get(name, {}).get("default", default)
        elif kind not in (None, "env"):
            advice = "Write the value itself, or ${NAME} for a variable in .env."
            raise InputError(f"{self.where}: {found[0]} is known only to an editor. {advice}")
        if (value := os.environ.get(variable) or default) is None:
            raise InputError(f"{self.where}: {variable}{why} is not set. Put it in .env.")
        is_password = kind == "input" and self.inputs.get(name, {}).get("password")
        guard_named_secrets({"password" if is_password else name: str(value)})
        return str(value)


def guard_named_secrets(values: Mapping[str, str]) -> None:
    """Keeps the values whose names mark them as secret out of logs and results."""
    for name, value in values.items():
        if _SECRET_NAME.search(name):
            guard_secrets("API_KEY", value.rpartition(" ")[2])
