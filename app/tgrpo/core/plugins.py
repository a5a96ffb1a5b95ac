"""A plugin's own settings: the table `plugins.<name>` of the run whose job is calling it."""

import copy
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

running_with: ContextVar[Mapping[str, Any]] = ContextVar("plugin_settings")


def plugin_settings(name: str) -> dict[str, Any]:
    """Returns the run's settings under `plugins.<name>`. Call it inside a tool, a judgement or a reward."""
    return copy.deepcopy(dict(running_with.get({}).get(name) or {}))
