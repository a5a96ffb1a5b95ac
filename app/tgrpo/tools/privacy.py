"""Whether a config's tools return the project's own data."""

from tgrpo.core import registry
from tgrpo.core.settings.config import ToolSettings


def has_live_data(settings: ToolSettings) -> bool:
    """Returns whether an MCP server or a plugin answers. No setting shows when the data behind one has changed."""
    is_a_plugin = settings.search in registry.plugins("search")
    return is_a_plugin or any(name not in registry.TABLES["tools"] for name in settings.extra)


def has_private_data(settings: ToolSettings) -> bool:
    return has_live_data(settings) or registry.spec("search", settings.search).is_local
