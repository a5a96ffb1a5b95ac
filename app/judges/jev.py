"""Jev, TypeSafe's System One model: one two-way choice a match."""

from app.judges.base import COMPARE
from app.judges.fitting import compare_fitted
from app.prompting import numbered
from app.records import Question, Usage, Verdict
from app.services.calls import paid_call, record
from app.services.http import Endpoint, count_at, dig

DEFAULT_URL = "https://api.typesafe.ai/v1/systemone"
LONG_CONTEXT_HEADER = {"TypeSafe-Danger-Zone-Long-Context": "true"}
_WINNER = {
    "type": "choice",
    "instructions": COMPARE,
    "criteria": {"1": "answer_1 is the better answer", "2": "answer_2 is the better answer"},
}


class JevJudge:
    def __init__(self, endpoint: Endpoint, url: str, model: str, max_input_tokens: int) -> None:
        self._endpoint, self._url, self._model, self._max_input_tokens = endpoint, url, model, max_input_tokens

    async def compare(self, question: Question, first: str, second: str) -> Verdict:
        async def ask(one: str, two: str) -> Verdict:
            state = {
                "question": question.query,
                "rubrics": numbered(question.rubrics),
                "answer_1": one,
                "answer_2": two,
            }
            return await paid_call("judge", lambda: self._choose(state))

        return await compare_fitted(question, (first, second), self._max_input_tokens, ask)

    async def _choose(self, state: dict[str, str]) -> Verdict:
        body = {"model": self._model, "state": state, "questions": {"winner": _WINNER}}
        reply = self._endpoint.check(await self._endpoint.send(self._url, body=body))
        usage = Usage(
            calls=1,
            input_tokens=count_at(reply.json, "usage", "input_tokens"),
            output_tokens=count_at(reply.json, "usage", "output_tokens"),
        )
        record("judge", usage)
        answer = dig(reply.json, "answers", "winner")
        if (choice := dig(answer, "choice")) not in ("1", "2"):
            raise self._endpoint.malformed("no choice of 1 or 2", reply.text)
        one, two = (dig(answer, "probabilities", label) for label in "12")
        usable = all(isinstance(p, int | float) and 0 <= p <= 1 for p in (one, two)) and one + two > 0
        p_first = one / (one + two) if usable else None
        return Verdict(winner=int(choice) - 1, p_first=p_first, output=reply.text, usage=usage)
