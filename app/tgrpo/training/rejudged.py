"""What a run keeps of each time that its rollouts were judged again."""

from collections.abc import Sequence
from pathlib import Path

from tgrpo.core.files import json_document
from tgrpo.core.ownership import write_output
from tgrpo.core.schema import Record
from tgrpo.core.text import digest

REJUDGED = "rejudged"
MOVED_FILES = f"{REJUDGED}/moved-*.json"
_GROUPS_KEPT = 50


class MovedGroup(Record):
    step: int
    name: str
    query: str
    before: tuple[float | None, ...]  # rewards
    after: tuple[float | None, ...]
    moved: float


def keep_moved(run_folder: Path, changes: Sequence[str], summary: Sequence[str], groups: Sequence[MovedGroup]) -> None:
    """Keeps the groups that moved most, in place of those from an earlier judging with the same `changes`."""
    most = sorted((group for group in groups if group.moved), key=lambda group: -group.moved)[:_GROUPS_KEPT]
    content = {"format_version": 1, "changes": changes, "summary": summary, "groups": [g.model_dump() for g in most]}
    write_output(run_folder / MOVED_FILES.replace("*", digest(changes)), json_document(content))
