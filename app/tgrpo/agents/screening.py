"""Leaving out questions whose prompt is too long."""

from collections.abc import Sequence

from tgrpo.agents.agent import begin
from tgrpo.agents.tasks.base import Task
from tgrpo.core.records import Question, Weights
from tgrpo.models.tags import in_tags
from tgrpo.models.tokenizer import Tokenizer

_SLACK = 32  # for a message's own markup, and tokens that merge differently beside it


def overlong(
    questions: Sequence[Question], tokenizer: Tokenizer, task: Task, system_prompt: str, limit: int
) -> list[int]:
    """Returns the indices of the questions whose chat-rendered prompt exceeds `limit` tokens."""

    def tokens(question: Question) -> int:
        return len(begin(task.renderer(tokenizer), task, system_prompt, question, Weights()).prompt.tokens)

    def at_most(question: Question) -> int:
        """Returns an upper bound that needs no tokenising, since a token holds at least one byte."""
        return sum(
            len(tokenizer.escape_special_tokens(message.content).encode()) + _SLACK
            for message in in_tags(task.conversation(question))
        )

    room = limit - tokens(Question(id="", query=""))
    return [index for index, question in enumerate(questions) if at_most(question) > room and tokens(question) > limit]
