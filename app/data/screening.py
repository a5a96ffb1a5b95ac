"""Leaving out questions whose prompt is too long."""

from collections.abc import Sequence

from app.records import Question
from app.tasks.agent import Codec

_SLACK = 16  # tokens that may merge differently around the question


def overlong(questions: Sequence[Question], codec: Codec, system_prompt: str, limit: int) -> list[int]:
    """The indices of the questions whose chat-rendered prompt exceeds `limit` tokens."""

    def tokens(query: str) -> int:
        return len(codec.encode(codec.render(system_prompt, query)))

    # A token holds at least one byte, so a short question needs no tokenising.
    sure_to_fit = limit - tokens("") - _SLACK
    return [
        index
        for index, question in enumerate(questions)
        if len(codec.defuse(question.query).encode()) > sure_to_fit and tokens(question.query) > limit
    ]
