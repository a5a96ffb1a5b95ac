"""Any OpenAI-compatible chat model as the judge."""

import math
from functools import partial
from typing import Any

from tgrpo.judges.base import COMPARE_INSTRUCTIONS, GRADE_INSTRUCTIONS, judge_endpoint
from tgrpo.judges.fitting import ask_fitted
from tgrpo.prompting import json_object, numbered, sections
from tgrpo.records import Grade, Question, Verdict
from tgrpo.services.chat import Chat, ChatReply
from tgrpo.services.http import dig, list_at, text_at
from tgrpo.settings.config import JudgeSettings
from tgrpo.settings.environment import Environment

_INSTRUCTIONS = f'{COMPARE_INSTRUCTIONS} Reply with JSON alone: {{"winners": [1]}} or {{"winners": [2]}}.'
_GRADING = (
    f"Go through the numbered rubrics. {GRADE_INSTRUCTIONS} "
    "Give 2 if it fully does, 1 if it partly does, and 0 if it does not. "
    'Reply with JSON alone, with every rubric\'s number: {"scores": {"1": 2, "2": 0}}.'
)


class ChatJudge:
    def __init__(self, chat: Chat, settings: JudgeSettings, max_input_tokens: int) -> None:
        self._chat, self._settings, self._max_input_tokens = chat, settings, max_input_tokens

    async def compare(self, question: Question, first: str, second: str) -> Verdict:
        async def ask(one: str, two: str) -> Verdict:
            parts = {
                "question": question.query,
                "rubrics": numbered(question.rubrics),
                "answer 1": one,
                "answer 2": two,
            }
            return await self._chat.ask(
                _INSTRUCTIONS,
                sections(parts),
                read_verdict,
                max_tokens=self._settings.max_output_tokens,
                logprobs=self._settings.logprobs,
            )

        return await ask_fitted(question, (first, second), self._max_input_tokens, ask)

    async def grade(self, question: Question, answer: str) -> Grade:
        async def ask(shown: str) -> Grade:
            prompt = sections({"question": question.query, "rubrics": numbered(question.rubrics), "answer": shown})
            read = partial(read_grade, len(question.rubrics))
            return await self._chat.ask(_GRADING, prompt, read, max_tokens=self._settings.max_output_tokens)

        return await ask_fitted(question, [answer], self._max_input_tokens, ask)


def read_grade(rubrics: int, reply: ChatReply) -> Grade:
    given = json_object(reply.text, "scores")["scores"]
    scores = given if isinstance(given, list) else [dig(given, str(number + 1)) for number in range(rubrics)]
    if len(scores) != rubrics or not all(type(score) in (int, float) and 0 <= score <= 2 for score in scores):
        raise ValueError(f"no score from 0 to 2 for each of {rubrics} rubrics")
    return Grade(scores=[score / 2 for score in scores], output=reply.text)


def read_verdict(reply: ChatReply) -> Verdict:
    match json_object(reply.text, "winners")["winners"]:
        case [label] if str(label) in ("1", "2"):
            p_first = _p_first(reply.logprobs, str(label))
            return Verdict(winner=int(label) - 1, p_first=p_first, output=reply.text, usage=reply.usage)
    raise ValueError("a verdict that is neither [1] nor [2]")


def _p_first(tokens: list[Any], label: str) -> float | None:
    """From the alternatives to the token that holds the label."""
    written, deciding = "", None
    for token in tokens:
        text = text_at(token, "token")
        if label in text and (written + text.partition(label)[0]).rstrip(' \t\n:["').endswith("winners"):
            deciding = token
        written += text
    chances = {
        text_at(option, "token"): math.exp(min(logprob, 0))
        for option in [*list_at(deciding, "top_logprobs"), deciding]
        if isinstance(logprob := dig(option, "logprob"), int | float)
    }
    # A label outside the list is at most as likely as the last one in it, and as all that is left over.
    unlisted = max(0.0, min([1 - sum(chances.values()), *chances.values()]))
    one, two = (sum(p for text, p in chances.items() if text.strip(' \n["]}') == digit) or unlisted for digit in "12")
    return one / (one + two) if chances and one + two > 0 else None


def build(settings: JudgeSettings, environment: Environment) -> ChatJudge:
    assert settings.max_input_tokens, "it is set when the config is built"
    url, _ = environment.judge_access(settings.backend)
    chat = Chat("judge", judge_endpoint(settings, environment), url, settings.model)
    return ChatJudge(chat, settings, settings.max_input_tokens)
