"""Any OpenAI-compatible chat model as the judge."""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from tgrpo.core.records import Briefing, Grade, ListVerdict, Question, Verdict
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.core.values import dig, list_at, list_from, number_from, scores_from, text_at
from tgrpo.models.chat.client import Chat
from tgrpo.models.chat.replies import ChatReply
from tgrpo.models.chat.requests import ChatModel, ChatRequest
from tgrpo.models.prompting import cacheable_sections
from tgrpo.models.replies import Forms, JsonObject, read_reply
from tgrpo.rewards.judges.base import (
    COMPARE_INSTRUCTIONS,
    GRADE_INSTRUCTIONS,
    HOW_TO_JUDGE,
    PLAIN,
    judge_endpoint,
    material,
    worded,
)
from tgrpo.rewards.judges.limits import check_limit
from tgrpo.rewards.listwise import TOP_SCORE

_INSTRUCTIONS = f'{COMPARE_INSTRUCTIONS} Reply with JSON alone: {{"winners": [1]}} or {{"winners": [2]}}.'
_WITH_TIES = f'{_INSTRUCTIONS} If neither is better in any way that matters, reply {{"winners": [0]}}.'
_LISTING = (
    f"Read all the numbered answers, and score each from 0 to {TOP_SCORE} for how well it serves the question. "
    f"Make the gaps between scores follow the gaps in quality, and give equally good answers one score. {HOW_TO_JUDGE} "
    'Reply with JSON alone, with every answer\'s number once: {"scores": {"1": <score>, "2": <score>, ...}}.'
)
_GRADING = (
    f"Go through the numbered rubrics. {GRADE_INSTRUCTIONS} "
    "Give 2 if it fully does, 1 if it partly does, and 0 if it does not. "
    'Reply with JSON alone, with every rubric\'s number: {"scores": {"1": 2, "2": 0}}.'
)


_LABEL = re.compile(r"\[?\s*(?:answer[ _]?)?([012]|tie)(?:\.0?)?\s*\]?", re.IGNORECASE)
_TIE = "0"
_BEFORE_A_LABEL = re.compile(r"winners?[\s:：\[\"'“”]*+", re.IGNORECASE)


class ChatJudge:
    """Judges by asking a chat model for JSON."""

    def __init__(self, chat: Chat, settings: JudgeSettings) -> None:
        self._chat, self._settings = chat, settings

    async def compare(self, question: Question, first: str, second: str, briefing: Briefing = PLAIN) -> Verdict:
        settings, answers = self._settings, {"answer 1": first, "answer 2": second}
        request = self._request(_WITH_TIES if settings.ties else _INSTRUCTIONS, question, answers, briefing)
        return await self._chat.ask(
            replace(request, logprobs=settings.logprobs), partial(read_verdict, may_tie=settings.ties)
        )

    async def score_list(self, question: Question, answers: Sequence[str], briefing: Briefing = PLAIN) -> ListVerdict:
        numbered = {f"answer {number}": text for number, text in enumerate(answers, 1)}
        return await self._chat.ask(
            self._request(_LISTING, question, numbered, briefing), partial(read_list, len(answers))
        )

    async def grade(self, question: Question, answer: str, briefing: Briefing = PLAIN) -> Grade:
        request = self._request(_GRADING, question, {"answer": answer}, briefing)
        return await self._chat.ask(request, partial(read_grade, len(question.rubrics)))

    def _request(
        self, instructions: str, question: Question, answers: Mapping[str, str], briefing: Briefing
    ) -> ChatRequest:
        parts = material(self._settings, question, answers, briefing)
        check_limit(self._settings, *parts.values(), briefing.guidance)
        return ChatRequest(worded(instructions, briefing), cacheable_sections(parts), self._settings.max_output_tokens)


def instructions_for(settings: JudgeSettings, briefing: Briefing, *, lists: bool, grades: bool) -> str:
    """Returns a chat judge's whole system prompt."""
    return worded(
        _GRADING if grades else _LISTING if lists else _WITH_TIES if settings.ties else _INSTRUCTIONS, briefing
    )


def read_list(answers: int, reply: ChatReply) -> ListVerdict:
    """Reads a score for each answer by its number. Bare scores in a row are refused, since their order is a guess."""

    def scores_in(found: JsonObject) -> list[float]:
        given = found["scores"]
        items = given.items() if isinstance(given, dict) else ((_id_in(item), item) for item in list_from(given))
        pairs = ((re.sub(r"^answer[ _]?", "", str(name).lower()), _score_in(value)) for name, value in items)
        return scores_from(pairs, answers, TOP_SCORE, "answers")

    scores, _ = read_reply(reply.text, Forms(["scores"], scores_in, keyless=True))
    return ListVerdict(scores=scores, output=reply.text, usage=reply.usage)


def _id_in(item: object) -> object:
    return next(
        filter(None, (dig(item, key) for key in ("id", "answer", "number", "answer_id", "trajectory_id"))), None
    )


def _score_in(value: object) -> object:
    return value.get("score") if isinstance(value, dict) else value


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

    scores, _ = read_reply(reply.text, Forms(["scores"], scores_in, keyless=True))
    return Grade(scores=[score / 2 for score in scores], output=reply.text)


def read_verdict(reply: ChatReply, *, may_tie: bool = False) -> Verdict:
    """Reads which answer won. A reply that is nothing but its number will do."""
    label, key_at = read_reply(reply.text, Forms(["winners", "winner"], _label_in, plain=_bare_label))
    winner = int(label) - 1 if label in ("1", "2") else None
    if winner is None and not may_tie:
        raise ValueError("a tie, which is a verdict only in a run begun with judge.ties = true")
    p_first = _p_first(_deciding_token(reply, key_at, _TIE if winner is None else label), may_tie=may_tie)
    if winner is None and p_first is None and reply.logprobs:  # the tie was written in another way
        p_first = 0.5
    return Verdict(winner=winner, p_first=p_first, output=reply.text, usage=reply.usage)


def _bare_label(text: str) -> str:
    return _label_in({"winners": text if len(text) < 40 else None})


def _label_in(found: JsonObject) -> str:
    named = [*list_from(found.get("winners")), *list_from(found.get("winner"))]
    labels = {label and label[1] for label in (_LABEL.fullmatch(str(name).strip()[:40]) for name in named)}
    if len(labels) != 1 or None in labels:
        raise ValueError("a verdict that is neither [1] nor [2]")
    return str(labels.pop())


def _deciding_token(reply: ChatReply, key_at: int | None, label: str) -> Any:
    """Returns the token that holds the label after the judge's own key, or None.

    The tokens may begin with reasoning that the text lacks, so the key is found by counting from the end.
    """
    if key_at is None:
        return None
    texts = [text_at(token, "token") for token in reply.logprobs]
    written, from_the_end = "".join(texts), len(_BEFORE_A_LABEL.findall(reply.text, key_at))
    places = [key.end() for key in _BEFORE_A_LABEL.finditer(written)]
    if not 0 < from_the_end <= len(places) or not written.startswith(label, places[-from_the_end]):
        return None
    return reply.logprobs[bisect_right(list(accumulate(map(len, texts))), places[-from_the_end])]


def _p_first(deciding: Any, *, may_tie: bool) -> float | None:
    """Returns the chance that the first answer wins, with half that of a tie, from the token that holds the label."""
    chances = {
        text_at(option, "token"): math.exp(min(logprob, 0))
        for option in [*list_at(deciding, "top_logprobs"), deciding]
        if isinstance(logprob := dig(option, "logprob"), int | float)
    }
    # A label outside the list is at most as likely as the last one in it, and as all that is left over.
    unlisted = max(0.0, min([1 - sum(chances.values()), *chances.values()]))
    tie, one, two = (sum(p for text, p in chances.items() if text.strip(' \n["]}') == digit) for digit in "012")
    tie, one, two = tie * may_tie, one or unlisted, two or unlisted
    return (one + tie / 2) / (one + two + tie) if chances and one + two + tie > 0 else None


def build(settings: JudgeSettings, environment: Environment) -> ChatJudge:
    url, _ = environment.judge_access(settings.backend)
    model = ChatModel(url, settings.model, extra_body=settings.extra_body)
    return ChatJudge(Chat("judge", judge_endpoint(settings, environment), model), settings)
