"""Keeping results of different settings apart, though the recipe's layout gives them one folder."""

from pathlib import Path
from typing import Any

import orjson
import structlog

from tgrpo.files import json_document, write_if_changed
from tgrpo.text import digest

log = structlog.get_logger()
SETTINGS = "settings.json"
_RESULTS = (SETTINGS, "articles.jsonl", "*results.jsonl", "*summary.json")


def claim_for(settings: dict[str, Any], folder: Path) -> None:
    """Results of other settings move to a folder beside this one. The journals stay, so going back is free."""
    content = {"format_version": 1, "settings": settings}
    try:
        before = orjson.loads((folder / SETTINGS).read_bytes())["settings"]
    except (OSError, KeyError, TypeError, ValueError):
        before = settings
    if differing := [key for key in before if before[key] != settings.get(key)]:
        aside = folder.with_name(f"{folder.name}--earlier-{digest(before)[:6]}")
        for file in {file for pattern in _RESULTS for file in folder.rglob(pattern)}:
            target = aside / file.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
        log.warning(f"earlier results had other settings, and are now in {aside}", differing=", ".join(differing))
    write_if_changed(folder / SETTINGS, json_document(content))
