"""Fitting long answers to a hosted judge's limit."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tgrpo.errors import Fault, ServiceError, TooLong
from tgrpo.prompting import about
from tgrpo.records import Grade, Question, Verdict
from tgrpo.services.calls import BYTES_A_TOKEN
from tgrpo.text import common_cap, cut_middle

Judgement = TypeVar("Judgement", Verdict, Grade)
WINDOW_ADVICE = "Set judge.max_input_tokens to less than the judge's window, or give the judge a larger one."
_FRAME_TOKENS = 300
_HALVINGS = 3


def bytes_for_answers(question: Question, max_tokens: int) -> int:
    """Returns how many bytes of UTF-8 the answers may take beside the question and its rubrics."""
    fixed = sum(len(text.encode()) for text in about(question, with_references=not question.passages).values())
    return (max_tokens - _FRAME_TOKENS) * BYTES_A_TOKEN - fixed


def fit(answers: Sequence[str], room: int) -> list[str]:
    """Returns the answers under one common cap, the largest that lets them all fit in `room` bytes."""
    cap, fitted = common_cap([len(answer.encode()) for answer in answers], room), []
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
    room, halvings = bytes_for_answers(question, max_tokens), 0
    if room < 200:
        raise ServiceError(Fault.REJECTED, "The question and its rubrics alone exceed judge.max_input_tokens.")
    while True:
        fitted = fit(answers, room)
        try:
            judgement = await ask(*fitted)
        except TooLong as error:
            room, halvings = len("".join(fitted).encode()) // 2, halvings + 1
            if halvings > _HALVINGS or room < 100:  # so little of the answers would be no basis for a verdict
                raise ServiceError(Fault.REJECTED, f"{error} {WINDOW_ADVICE}") from None
        else:
            return judgement.model_copy(update={"truncated": fitted != list(answers)})
