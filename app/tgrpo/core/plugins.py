"""A plugin's own settings: the table `plugins.<name>` of the run whose job is calling it."""

from contextvars import ContextVar
from typing import Any

from tgrpo.core.settings.secrets import PluginTables

running_with: ContextVar[PluginTables] = ContextVar("plugin_settings")


def plugin_settings(name: str) -> dict[str, Any]:
    """Returns the run's settings under `plugins.<name>`. Call it inside a tool, a judgement or a reward."""
    tables = running_with.get(None)
    return tables.read(name) if tables else {}
