"""The kinds of job: what each is asked, what it answers, and which workers serve it."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from tgrpo.benchmarks.deep_research.fact import Citations, Support
from tgrpo.benchmarks.deep_research.race import BenchTask, RaceScore
from tgrpo.data.transcripts import Demonstration
from tgrpo.policy.examples import Batch, Example
from tgrpo.records import Entry, Evidence, Grade, Question, Record, Rollout, Score, Verdict, Weights
from tgrpo.rewards.evolution import Rubrics
from tgrpo.rewards.scoring import method_named
from tgrpo.settings.config import Config
from tgrpo.settings.requirements import Part

Role = Literal["rollout", "judge", "score", "trainer"]
ROLES: tuple[Role, ...] = get_args(Role)
Request = TypeVar("Request", bound=Record)
Result = TypeVar("Result", bound=Record)


@dataclass(frozen=True)
class Kind(Generic[Request, Result]):
    name: str
    role: Role
    request: type[Request]
    result: type[Result]
    needs: tuple[Part, ...] = ()


AnyKind = Kind[Any, Any]


class RunSpec(Record):
    """What workers know of a run. It holds no key and no address."""

    config: Config
    system_prompt: str = ""
    folder: str = ""


class RolloutRequest(Record):
    question: Question
    weights: Weights
    seed: int = 0
    greedy: bool = False


class MatchRequest(Record):
    question: Question
    first: str
    second: str


class GradeRequest(Record):
    question: Question
    answer: str


class UpdateRequest(Record):
    step: int
    parent: Weights
    batches: tuple[Batch, ...]  # an optimizer step each


class WarmStartRequest(Record):
    demonstrations: tuple[Demonstration, ...]


class Update(Record):
    weights: Weights
    parent: str | None
    metrics: dict[str, float] = {}


class Discarded(Record):
    deleted: bool


class Text(Record):
    text: str


class RaceRequest(Record):
    task: BenchTask
    prompt: str


class CheckRequest(Record):
    page: str
    statements: tuple[str, ...]


class RephraseRequest(Record):
    text: str
    words: int


class ServedRequest(Record):
    question: Question
    model: str


class YesOrNo(Record):
    yes: bool


class ReferenceRequest(Record):
    weights: Weights
    example: Example


class Logprobs(Record):
    values: tuple[float, ...]


class Statements(Record):
    statements: tuple[str, ...]


ROLLOUT = Kind("rollout", "rollout", RolloutRequest, Rollout, needs=("policy", "tools"))
MATCH = Kind("match", "judge", MatchRequest, Verdict, needs=("judge",))
GRADE = Kind("grade", "judge", GradeRequest, Grade, needs=("judge",))
SCORE = Kind("score", "score", Evidence, Score)
UPDATE = Kind("update", "trainer", UpdateRequest, Update, needs=("policy",))
WARM_START = Kind("warm_start", "trainer", WarmStartRequest, Update, needs=("policy",))
DISCARD = Kind("discard", "trainer", Weights, Discarded, needs=("policy",))

RACE = Kind("race", "judge", RaceRequest, RaceScore, needs=("evaluator",))
CLEAN = Kind("clean", "judge", Text, Text, needs=("evaluator",))
FIND_CITATIONS = Kind("find_citations", "judge", Text, Citations, needs=("evaluator",))
DISTINCT = Kind("distinct", "judge", Statements, Statements, needs=("evaluator",))
CHECK_SUPPORT = Kind("check_support", "judge", CheckRequest, Support, needs=("evaluator",))
READ_PAGE = Kind("read_page", "rollout", Text, Text)
REPHRASE = Kind("rephrase", "judge", RephraseRequest, Text, needs=("evaluator",))
SAME_MEANING = Kind("same_meaning", "judge", Text, YesOrNo, needs=("evaluator",))
SERVED = Kind("served", "rollout", ServedRequest, Entry, needs=("server",))
REFERENCE = Kind("reference", "rollout", ReferenceRequest, Logprobs, needs=("policy",))
LOOK_UP = Kind("look_up", "rollout", Text, Text, needs=("tools",))
CONTRAST = Kind("contrast", "judge", Text, Rubrics, needs=("rubrics",))
FIRST_RUBRICS = Kind("first_rubrics", "judge", Text, Rubrics, needs=("rubrics",))


def judging_kinds(config: Config) -> list[AnyKind]:
    return [MATCH, SCORE] if method_named(config.reward.method).needs_judge else [SCORE]


def training_kinds(config: Config) -> list[AnyKind]:
    evolving: list[AnyKind] = [CONTRAST, GRADE] if config.rubrics.evolve else []
    return [ROLLOUT, *judging_kinds(config), *evolving, UPDATE]
