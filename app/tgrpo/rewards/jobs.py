"""The jobs that reward a group: the judge's verdicts, new rubrics, and scoring."""

from collections.abc import Callable

from tgrpo.core.records import Evidence, Grade, ListVerdict, Question, Score, Verdict
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import Config
from tgrpo.rewards.base import method_named
from tgrpo.rewards.evolution import CONTRAST_PROMPT, FIRST_PROMPT, Rubrics, read_contrast, read_first
from tgrpo.runtime.kinds import AnyKind, JobKind, PromptKind, Request, Result, Text, prompt_kind


class MatchRequest(Record):
    """Asks which of two answers is better."""

    question: Question
    first: str
    second: str


class ListRequest(Record):
    """Asks for a score for each of several answers, seen together."""

    question: Question
    answers: tuple[str, ...]


class GradeRequest(Record):
    """Asks how far an answer meets each rubric."""

    question: Question
    answer: str


def judged_texts(request: Record) -> object:
    """Returns what a judge is shown. The question's id is no part of that."""
    return request.model_dump(exclude={"question": {"id"}}, exclude_defaults=True)


def _verdict_kind(name: str, request: type[Request], result: type[Result]) -> JobKind[Request, Result]:
    prompts = (*(f"tgrpo.rewards.judges.{module}" for module in ("base", "chat", "jev")), "tgrpo.models.prompting")
    return JobKind(name, "judge", request, result, ("judge",), "verdicts", judged_texts, prompts)


def _rubrics_kind(name: str, prompt: str, read: Callable[[str], Rubrics]) -> PromptKind[Text, Rubrics]:
    return prompt_kind(name, Text, Rubrics, lambda asked: (prompt, asked.text), lambda _, reply: read(reply), "rubrics")


MATCH = _verdict_kind("match", MatchRequest, Verdict)
LIST = _verdict_kind("list", ListRequest, ListVerdict)
GRADE = _verdict_kind("grade", GradeRequest, Grade)
CONTRAST = _rubrics_kind("contrast", CONTRAST_PROMPT, read_contrast)
FIRST_RUBRICS = _rubrics_kind("first_rubrics", FIRST_PROMPT, read_first)
# Scoring is not remembered, so that an edited reward takes effect.
SCORE = JobKind("score", "score", Evidence, Score, ("reward",), is_free=True, is_remembered=False)


def judging_kinds(config: Config) -> list[AnyKind]:
    """Returns the kinds of job that rewarding a group calls for."""
    return [MATCH, SCORE] if method_named(config.reward.method).needs_judge else [SCORE]
