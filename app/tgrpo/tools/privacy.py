"""Whether a config's tools return the project's own data."""

from tgrpo.core import registry
from tgrpo.core.settings.config import Config


def has_live_data(config: Config) -> bool:
    """Returns whether an MCP server, a plugin or a user's agent answers. No setting shows when its data has changed."""
    is_the_users = config.agent.is_set or config.tools.search in registry.plugins("search")
    return is_the_users or any(name not in registry.TABLES["tools"] for name in config.tools.extra)


def has_private_data(config: Config) -> bool:
    return has_live_data(config) or registry.spec("search", config.tools.search).is_local
