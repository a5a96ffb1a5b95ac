"""The chat task: one reply to a conversation, with no tools."""

from collections.abc import Sequence

from tgrpo.agents.tasks.base import Task
from tgrpo.core.records import Entry, Segment
from tgrpo.models.tags import after_thinking


def _read(segments: Sequence[Segment], opening: str, tools: Sequence[str]) -> Entry:
    answer = after_thinking(segments, opening)
    return Entry(answer=answer, format="ok" if answer else "no_answer")


CHAT = Task("", _read)
