"""Jev, TypeSafe's System One model: a two-way choice for a match, and one for each rubric in a grading."""

from collections.abc import Mapping
from typing import Any

from tgrpo.core.errors import TooLong
from tgrpo.core.records import Briefing, Grade, Question, Verdict
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.core.values import count_at, dig
from tgrpo.rewards.judges.base import COMPARE_INSTRUCTIONS, GRADE_INSTRUCTIONS, PLAIN, judge_endpoint, material, worded
from tgrpo.rewards.judges.limits import check_limit
from tgrpo.runtime.calls import estimate_for, paid_call, record
from tgrpo.runtime.http import Endpoint, Reply

_OUTPUT_TOKENS = 64  # to reserve: a reply is only its choices
DEFAULT_URL = "https://api.typesafe.ai/v1/systemone"
LONG_CONTEXT_HEADER = {"TypeSafe-Danger-Zone-Long-Context": "true"}
_WINDOWS = "Jev reads 32,000 tokens, or 262,000 with TOURNAMENT_JUDGE_LONG_CONTEXT=true."
_WINNER = {
    "type": "choice",
    "instructions": COMPARE_INSTRUCTIONS,
    "criteria": {"1": "answer_1 is the better answer", "2": "answer_2 is the better answer"},
}
_MET = {"1": "the answer does this", "2": "the answer does not do this"}


class JevJudge:
    """Judges through System One's multiple-choice questions."""

    def __init__(self, endpoint: Endpoint, url: str, settings: JudgeSettings) -> None:
        self._endpoint, self._url, self._settings = endpoint, url, settings

    async def compare(self, question: Question, first: str, second: str, briefing: Briefing = PLAIN) -> Verdict:
        state = self._state(question, {"answer 1": first, "answer 2": second}, briefing)
        told = worded(COMPARE_INSTRUCTIONS, briefing)
        (verdict,), _ = await self._ask(state, {"winner": _WINNER | {"instructions": told}}, *state.values(), told)
        return verdict

    async def grade(self, question: Question, answer: str, briefing: Briefing = PLAIN) -> Grade:
        """Grades all rubrics in one call.

        Jev reads the state once for all questions. A rubric's score is the probability that it is met.
        """
        asked = {
            f"rubric_{number}": {
                "type": "choice",
                "instructions": f"{briefing.guidance or GRADE_INSTRUCTIONS} The rubric: {rubric.description}",
                "criteria": _MET,
            }
            for number, rubric in enumerate(question.rubrics, 1)
        }
        state = self._state(question, {"answer": answer}, briefing)
        state.pop("rubrics", None)
        choices, output = await self._ask(state, asked, *state.values(), str(asked))
        return Grade(scores=[float(c.winner == 0) if c.p_first is None else c.p_first for c in choices], output=output)

    async def _ask(self, state: Mapping[str, str], asked: Mapping[str, Any], *read: str) -> tuple[list[Verdict], str]:
        """Returns the choice for each question, and the whole reply. `read` are the texts that the call is sized by."""
        body = {"model": self._settings.model, "state": state, "questions": asked} | self._settings.extra_body

        async def attempt() -> tuple[list[Verdict], str]:
            reply = self._endpoint.check(await self._endpoint.send(self._url, body=body))
            tokens = {name: count_at(reply.json, "usage", name) for name in ("input_tokens", "output_tokens")}
            record("judge", usage := Usage(calls=1, **tokens))
            return [self._choice(reply, name, usage) for name in asked], reply.text

        check_limit(self._settings, *read)
        estimate = estimate_for(*read, output_tokens=_OUTPUT_TOKENS)
        try:
            return await paid_call("judge", attempt, estimate, (self._url, self._settings.model))
        except TooLong as error:
            raise TooLong(error.fault, f"{error} {_WINDOWS}") from None

    def _state(self, question: Question, answers: Mapping[str, str], briefing: Briefing) -> dict[str, str]:
        parts = material(self._settings, question, answers, briefing)
        return {name.replace(" ", "_"): text for name, text in parts.items()}

    def _choice(self, reply: Reply, name: str, usage: Usage) -> Verdict:
        """Returns the index of the label chosen, and the probability of the first."""
        answer = dig(reply.json, "answers", name)
        if (choice := str(dig(answer, "choice"))) not in ("1", "2"):
            raise self._endpoint.malformed(f"no choice of 1 or 2 for {name}", reply.text)
        one, two = (dig(answer, "probabilities", label) for label in "12")
        usable = all(isinstance(p, int | float) and 0 <= p <= 1 for p in (one, two)) and one + two > 0
        p_first = one / (one + two) if usable else None
        return Verdict(winner=int(choice) - 1, p_first=p_first, output=reply.text, usage=usage)


def build(settings: JudgeSettings, environment: Environment) -> JevJudge:
    headers = LONG_CONTEXT_HEADER if environment.tournament_judge_long_context else {}
    url = environment.judge_access(settings.backend)[0] or DEFAULT_URL
    return JevJudge(judge_endpoint(settings, environment, headers), url, settings)
