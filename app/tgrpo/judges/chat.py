"""Any OpenAI-compatible chat model as the judge."""

import math
import re
from functools import partial
from typing import Any

from tgrpo.judges.base import COMPARE_INSTRUCTIONS, GRADE_INSTRUCTIONS, judge_endpoint
from tgrpo.judges.fitting import ask_fitted
from tgrpo.prompting import about, sections
from tgrpo.reasoning import without_reasoning
from tgrpo.records import Grade, Question, Verdict
from tgrpo.replies import JsonObject, list_from, number_from, read_json
from tgrpo.services.chat import Chat
from tgrpo.services.chat_replies import ChatReply
from tgrpo.services.chat_requests import ChatModel, ChatRequest
from tgrpo.services.http import dig, list_at, text_at
from tgrpo.settings.config import JudgeSettings
from tgrpo.settings.environment import Environment

_INSTRUCTIONS = f'{COMPARE_INSTRUCTIONS} Reply with JSON alone: {{"winners": [1]}} or {{"winners": [2]}}.'
_GRADING = (
    f"Go through the numbered rubrics. {GRADE_INSTRUCTIONS} "
    "Give 2 if it fully does, 1 if it partly does, and 0 if it does not. "
    'Reply with JSON alone, with every rubric\'s number: {"scores": {"1": 2, "2": 0}}.'
)


_LABEL = re.compile(r"\[?\s*(?:answer[ _]?)?([12])(?:\.0?)?\s*\]?", re.IGNORECASE)


class ChatJudge:
    """Judges by asking a chat model for JSON."""

    def __init__(self, chat: Chat, settings: JudgeSettings, max_input_tokens: int) -> None:
        self._chat, self._settings, self._max_input_tokens = chat, settings, max_input_tokens

    async def compare(self, question: Question, first: str, second: str) -> Verdict:
        settings = self._settings

        async def ask(one: str, two: str) -> Verdict:
            parts = about(question, with_references=settings.show_references) | {"answer 1": one, "answer 2": two}
            request = ChatRequest(_INSTRUCTIONS, sections(parts), settings.max_output_tokens, settings.logprobs)
            return await self._chat.ask(request, read_verdict)

        return await ask_fitted(question, (first, second), self._max_input_tokens, ask)

    async def grade(self, question: Question, answer: str) -> Grade:
        async def ask(shown: str) -> Grade:
            prompt = sections(about(question, with_references=self._settings.show_references) | {"answer": shown})
            request = ChatRequest(_GRADING, prompt, self._settings.max_output_tokens)
            return await self._chat.ask(request, partial(read_grade, len(question.rubrics)))

        return await ask_fitted(question, [answer], self._max_input_tokens, ask)


def read_grade(rubrics: int, reply: ChatReply) -> Grade:
    """Reads a score from 0 to 2 for each rubric, given by its number or in order."""

    def scores_in(found: JsonObject) -> list[float]:
        given, numbers = found["scores"], [str(number) for number in range(1, rubrics + 1)]
        if isinstance(given, dict):
            given = [given[number] for number in numbers] if set(given) == set(numbers) else []
        scores = [number_from(score) for score in list_from(given)]
        if len(scores) != rubrics or not all(0 <= score <= 2 for score in scores):
            raise ValueError(f"no score from 0 to 2 for each of {rubrics} rubrics")
        return scores

    return Grade(scores=[score / 2 for score in read_json(reply.text, ["scores"], scores_in)], output=reply.text)


def read_verdict(reply: ChatReply) -> Verdict:
    """Reads which answer won. A reply that is nothing but its number will do."""
    bare = _LABEL.fullmatch(without_reasoning(reply.text)[:40])
    label = bare[1] if bare and len(bare[0]) < 40 else read_json(reply.text, ["winners", "winner"], _label_in)
    return Verdict(winner=int(label) - 1, p_first=_p_first(reply.logprobs, label), output=reply.text, usage=reply.usage)


def _label_in(found: JsonObject) -> str:
    named = [*list_from(found.get("winners")), *list_from(found.get("winner"))]
    labels = {label and label[1] for label in (_LABEL.fullmatch(str(name).strip()[:40]) for name in named)}
    if labels not in ({"1"}, {"2"}):
        raise ValueError("a verdict that is neither [1] nor [2]")
    return str(labels.pop())


def _p_first(tokens: list[Any], label: str) -> float | None:
    """Returns the probability that the first answer wins, from the alternatives to the token that holds the label."""
    written, deciding = "", None
    for token in tokens:
        text = text_at(token, "token")
        before = (written + text.partition(label)[0]).rstrip(" \t\n:[\"'").lower()
        if label in text and before.endswith(("winners", "winner")):
            deciding = token
        written = (written + text)[-80:]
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
    model = ChatModel(url, settings.model, extra_body=settings.extra_body)
    chat = Chat("judge", judge_endpoint(settings, environment), model)
    return ChatJudge(chat, settings, settings.max_input_tokens)
