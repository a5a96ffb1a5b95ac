"""The jobs that reward a group: the judge's verdicts, new rubrics, and scoring."""

from collections.abc import Callable

from tgrpo.core.records import Briefing, Evidence, Grade, ListVerdict, Question, Score, Trajectory, Verdict
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import Config
from tgrpo.core.user_code import Code
from tgrpo.rewards.base import method_named
from tgrpo.rewards.evolution import CONTRAST_PROMPT, FIRST_PROMPT, Rubrics, read_contrast, read_first
from tgrpo.runtime.kinds import AnyKind, JobKind, PromptKind, Request, Result, Text, prompt_kind


class MatchRequest(Record):
    """Asks which of two answers is better."""

    question: Question
    first: str
    second: str
    briefing: Briefing = Briefing()


class ListRequest(Record):
    """Asks for a score for each of several answers, seen together."""

    question: Question
    answers: tuple[str, ...]
    briefing: Briefing = Briefing()


class GradeRequest(Record):
    """Asks how far an answer meets each rubric."""

    question: Question
    answer: str
    briefing: Briefing = Briefing()


class EntailmentRequest(Record):
    """Asks the local entailment model for the chance that some sources support each claim."""

    question: str
    claims: tuple[str, ...]
    sources: tuple[str, ...]


class FunctionRequest(Record):
    """Asks for a user's reward function's value on one rollout."""

    code: Code
    question: Question
    trajectory: Trajectory


class FunctionValue(Record):
    value: float | None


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
ENTAIL = JobKind("entail", "judge", EntailmentRequest, Grade, ("support",), "support")
# Scoring is not remembered, so that an edited reward takes effect.
SCORE = JobKind("score", "score", Evidence, Score, ("reward",), is_free=True, is_remembered=False)
FUNCTION = JobKind(
    "function", "score", FunctionRequest, FunctionValue, ("functions",), is_free=True, is_remembered=False
)


def support_kinds(config: Config) -> list[AnyKind]:
    """Returns the kind of job that checks claims, if support is on."""
    return [ENTAIL if config.support.backend == "local" else GRADE] if config.reward.support_weight else []


def judging_kinds(config: Config) -> list[AnyKind]:
    """Returns the kinds of job that rewarding a group calls for."""
    method = method_named(config.reward.method)
    wanted: dict[AnyKind, object] = {
        MATCH: method.needs_judge,
        ENTAIL: method.checks_citations and config.support.backend == "local",
        FUNCTION: config.reward.functions,
    }
    return [*(kind for kind, is_wanted in wanted.items() if is_wanted), *support_kinds(config), SCORE]
