"""The chat task: one reply to a conversation, with no tools."""

from collections.abc import Sequence

from tgrpo.agents.tasks.base import Task
from tgrpo.core.records import Entry, Message
from tgrpo.models.tags import after_thinking


def _read(response: Sequence[Message], opening: str, tools: Sequence[str]) -> Entry:
    answer = after_thinking(response, opening)
    return Entry(answer=answer, format="ok" if answer else "no_answer")


CHAT = Task("", _read)
