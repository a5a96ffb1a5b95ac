"""The tasks: what each tells the policy, and how its response is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tgrpo.records import Entry, Message, Question, Segment
from tgrpo.settings.config import TaskSettings
from tgrpo.tasks import citing, grounded
from tgrpo.tasks.protocol import after_thinking, read_entry
from tgrpo.tasks.research import RESEARCH_PROMPT


def _conversation(question: Question) -> Sequence[Message]:
    return question.messages or [Message(role="user", content=question.query)]


@dataclass(frozen=True)
class Task:
    system_prompt: str
    read: Callable[[Sequence[Segment], str], Entry]  # from the segments, and any tag that the template left open
    uses_tools: bool = False
    conversation: Callable[[Question], Sequence[Message]] = _conversation
    label: Callable[[str, Sequence[Segment]], str] = lambda result, earlier: result  # a tool result, before it is shown


def _read_chat(segments: Sequence[Segment], opening: str) -> Entry:
    answer = after_thinking(segments, opening)
    return Entry(answer=answer, format="ok" if answer else "no_answer")


RESEARCH = Task(RESEARCH_PROMPT.strip(), read_entry, uses_tools=True)
CITING = Task(citing.SYSTEM_PROMPT, citing.read_cited, uses_tools=True, label=citing.number_sources)
CHAT = Task("", _read_chat)
GROUNDED = Task(grounded.SYSTEM_PROMPT, grounded.read_response, conversation=grounded.conversation)


def task_for(settings: TaskSettings) -> Task:
    return {"research": RESEARCH, "citing": CITING, "chat": CHAT, "grounded": GROUNDED}[settings.kind]
