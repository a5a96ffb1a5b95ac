"""Fitting long answers to a hosted judge's limit."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tgrpo.errors import Fault, ServiceError
from tgrpo.prompting import numbered
from tgrpo.records import Grade, Question, Verdict
from tgrpo.text import cut_middle

Judgement = TypeVar("Judgement", Verdict, Grade)
_BYTES_A_TOKEN = 3  # on the safe side for English, and about right for Chinese
_FRAME_TOKENS = 300
_TOO_LONG = re.compile(r"HTTP 413|max_tokens_exceeded|context.(length|size|window)|too long", re.IGNORECASE)


def room_for_answers(question: Question, max_tokens: int) -> int:
    """Returns how many bytes of UTF-8 the answers may take beside the question and its rubrics."""
    fixed = len(question.query.encode()) + len(numbered(question.rubrics).encode())
    room = (max_tokens - _FRAME_TOKENS) * _BYTES_A_TOKEN - fixed
    if room < 200:
        raise ServiceError(Fault.REJECTED, "The question and its rubrics alone exceed judge.max_input_tokens.")
    return room


def fit(answers: Sequence[str], room: int) -> list[str]:
    """Returns the answers under one common cap, the largest that lets them all fit in `room` bytes."""
    sizes = [len(answer.encode()) for answer in answers]
    cap = room
    for taken, size in enumerate(sorted(sizes)):
        cap = room // (len(sizes) - taken)
        if size > cap:
            break
        room -= size
    fitted = []
    for answer in answers:
        shown, limit = answer, len(answer)
        while (size := len(shown.encode())) > cap:
            limit = limit * cap // size
            shown = cut_middle(answer, limit)
        fitted.append(shown)
    return fitted


async def ask_fitted(
    question: Question, answers: Sequence[str], max_tokens: int, ask: Callable[..., Awaitable[Judgement]]
) -> Judgement:
    """Asks with answers that fit the limit.

    The judge's own token count is not known here. If it finds the request too long, the room is halved.
    """
    room, halvings = room_for_answers(question, max_tokens), 0
    while True:
        fitted = fit(answers, room)
        try:
            judgement = await ask(*fitted)
        except ServiceError as error:
            if error.fault is not Fault.REJECTED or not _TOO_LONG.search(str(error)) or halvings == 3:
                raise
            room, halvings = len("".join(fitted).encode()) // 2, halvings + 1
        else:
            return judgement.model_copy(update={"truncated": fitted != list(answers)})
