"""The kinds of job: what each is asked, what it answers, which workers serve it and what its result depends on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from tgrpo.core.records import Entry, Evidence, Grade, ListVerdict, Question, Rollout, Score, Verdict, Weights
from tgrpo.core.schema import Floats, Record
from tgrpo.core.settings.config import Config, ServedTool
from tgrpo.core.settings.requirements import Part
from tgrpo.models.examples import Batch, Example
from tgrpo.rewards.base import method_named
from tgrpo.rewards.evolution import CONTRAST_PROMPT, FIRST_PROMPT, Rubrics, read_contrast, read_first
from tgrpo.training.authoring import Excerpt, WrittenQuestions, read_written, write_prompt
from tgrpo.training.demonstrations import Demonstration

Role = Literal["rollout", "judge", "score", "trainer"]
ROLES: tuple[Role, ...] = get_args(Role)
Request = TypeVar("Request", bound=Record)
Result = TypeVar("Result", bound=Record)


def _whole(request: Record) -> object:
    return request.model_dump(exclude_defaults=True)


@dataclass(frozen=True)
class JobKind(Generic[Request, Result]):
    """A function that workers compute."""

    name: str
    role: Role
    request: type[Request]
    result: type[Result]
    needs: tuple[Part, ...] = ()  # what its worker must have the keys and packages for
    depends_on: tuple[str, ...] = ()  # prefixes of the settings that can change its result
    identity: Callable[[Request], object] = _whole  # the part of a request that can change its result


@dataclass(frozen=True, kw_only=True)
class PromptKind(JobKind[Request, Result]):
    """A job that is one prompt to a chat model and one parsed reply. One handler serves them all."""

    write: Callable[[Request], tuple[str, str]]  # gives the instructions and the material
    read: Callable[[Request, str], Result]  # raises ValueError for a reply that cannot be used


def prompt_kind(
    name: str,
    request: type[Request],
    result: type[Result],
    write: Callable[[Request], tuple[str, str]],
    read: Callable[[Request, str], Result],
    model: Literal["evaluator", "rubrics", "teacher"] = "evaluator",
) -> PromptKind[Request, Result]:
    """Declares a prompt to the evaluation's judge, to the model that writes rubrics, or to the teacher."""
    settings = (f"{model}.model", f"{model}.backend", f"{model}.extra_body", f"{model}.server")
    return PromptKind(name, "judge", request, result, (model,), settings, write=write, read=read)


AnyKind = JobKind[Any, Any]


class RolloutRequest(Record):
    """Asks for one run of the agent."""

    question: Question
    weights: Weights
    seed: int = 0
    greedy: bool = False
    max_tokens: int | None = None  # with the prompt: the most that the trainer takes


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


class UpdateRequest(Record):
    """Asks for one training step from a saved state."""

    step: int
    parent: Weights
    batches: tuple[Batch, ...]  # an optimizer step each
    advantages: tuple[float, ...]  # of all the step's rollouts; they stand for the batches in the job's key
    rebuilds: int  # of lost states so far, so that a rebuild is not answered with the state that was lost
    lag: int = 0  # steps between the weights that sampled the batches and the parent
    learning_rate: float | None = None  # in a rebuild, the one that the step was first taken with


class WarmStartRequest(Record):
    """Asks for supervised training from the base model."""

    demonstrations: tuple[Demonstration, ...]
    rebuilds: int


class Update(Record):
    """The state that training saved, and the one that it started from."""

    weights: Weights
    parent: str | None
    metrics: dict[str, float] = {}


class Window(Record):
    """The most tokens that a trainer takes in one sequence, if it has a limit."""

    tokens: int | None


class Discarded(Record):
    deleted: bool


class Text(Record):
    text: str


class ServedTools(Record):
    tools: tuple[ServedTool, ...]


class ServedRequest(Record):
    """Asks a model behind an OpenAI-compatible server for an answer."""

    question: Question
    model: str


class ReferenceRequest(Record):
    """Asks for an example's logprobs under other weights."""

    weights: Weights
    example: Example


class Logprobs(Record):
    values: Floats


def _rollout_identity(request: RolloutRequest) -> object:
    """Returns what decides a rollout.

    The job's place names the weights, since a rebuilt state is the same policy under new paths.
    """
    return request.question.model_dump(include={"id", "query", "messages", "passages"}), request.seed, request.greedy


def judged_texts(request: Record) -> object:
    """Returns what a judge is shown. The question's id is no part of that."""
    return request.model_dump(exclude={"question": {"id"}}, exclude_defaults=True)


def _update_identity(request: UpdateRequest) -> object:
    return request.parent.state_path, request.rebuilds, request.advantages


_AGENT, _JUDGE = ("policy.", "rollout.", "tools.", "task.", "plugins"), ("judge.", "plugins")
ROLLOUT = JobKind("rollout", "rollout", RolloutRequest, Rollout, ("policy", "tools"), _AGENT, _rollout_identity)
REFERENCE = JobKind(
    "reference",
    "rollout",
    ReferenceRequest,
    Logprobs,
    ("policy",),
    ("policy.",),
    lambda asked: asked.example.tokens.tolist(),
)
TEACH = JobKind(
    "teach", "rollout", RolloutRequest, Rollout, ("teacher", "tools"), (*_AGENT, "teacher."), _rollout_identity
)
LIST_TOOLS = JobKind("list_tools", "rollout", Text, ServedTools, ("servers",), ("tools.extra",))
SERVED = JobKind("served", "rollout", ServedRequest, Entry, ("server",), ("server", "task.", "rollout."))
LOOK_UP = JobKind("look_up", "rollout", Text, Text, ("tools",), ("tools.",))
READ_PAGE = JobKind("read_page", "rollout", Text, Text, depends_on=("tools.search", "tools.index"))

MATCH = JobKind("match", "judge", MatchRequest, Verdict, ("judge",), _JUDGE, judged_texts)
LIST = JobKind("list", "judge", ListRequest, ListVerdict, ("judge",), _JUDGE, judged_texts)
GRADE = JobKind("grade", "judge", GradeRequest, Grade, ("judge",), _JUDGE, judged_texts)
CONTRAST = prompt_kind(
    "contrast",
    Text,
    Rubrics,
    lambda asked: (CONTRAST_PROMPT, asked.text),
    lambda _, reply: read_contrast(reply),
    "rubrics",
)
FIRST_RUBRICS = prompt_kind(
    "first_rubrics",
    Text,
    Rubrics,
    lambda asked: (FIRST_PROMPT, asked.text),
    lambda _, reply: read_first(reply),
    "rubrics",
)
WRITE_QUESTIONS = prompt_kind("write_questions", Excerpt, WrittenQuestions, write_prompt, read_written, "teacher")
SCORE = JobKind("score", "score", Evidence, Score, depends_on=("reward.",))

_TRAINING = ("policy.", "optimizer.")
UPDATE = JobKind("update", "trainer", UpdateRequest, Update, ("policy",), _TRAINING, _update_identity)
WARM_START = JobKind(
    "warm_start",
    "trainer",
    WarmStartRequest,
    Update,
    ("policy",),
    (*_TRAINING, "warm_start."),
    lambda asked: asked.rebuilds,
)
WINDOW = JobKind("window", "trainer", Weights, Window, ("policy",), ("policy.",), lambda weights: None)
DISCARD = JobKind("discard", "trainer", Weights, Discarded, ("policy",), identity=lambda weights: weights.state_path)


def judging_kinds(config: Config) -> list[AnyKind]:
    """Returns the kinds of job that rewarding a group calls for."""
    return [MATCH, SCORE] if method_named(config.reward.method).needs_judge else [SCORE]


def training_kinds(config: Config) -> list[AnyKind]:
    """Returns the kinds of job that a training run calls for."""
    evolving: list[AnyKind] = [CONTRAST, GRADE] if config.rubrics.evolve else []
    return [ROLLOUT, *judging_kinds(config), *evolving, UPDATE]
