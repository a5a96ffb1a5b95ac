"""Judges, search providers and rewards from other packages.

They are found through entry points, so a config or a job can name only code that was installed on purpose.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

Group = Literal["judges", "search", "rewards"]


@cache
def installed(group: Group) -> dict[str, EntryPoint]:
    return {point.name.lower(): point for point in entry_points(group=f"tgrpo.{group}")}


def load(group: Group, name: str) -> Any:
    """None if no package offers it."""
    return installed(group)[name].load() if name in installed(group) else None
