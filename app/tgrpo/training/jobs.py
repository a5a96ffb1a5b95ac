"""The jobs of training: updates, the warm start, and what they need of the trainer and the sampler."""

from tgrpo.agents.jobs import ROLLOUT
from tgrpo.core.records import Weights
from tgrpo.core.schema import Floats, Record
from tgrpo.core.settings.config import Config
from tgrpo.models.base import Outlook
from tgrpo.models.examples import Batch, Example
from tgrpo.rewards.jobs import CONTRAST, GRADE, judging_kinds
from tgrpo.runtime.kinds import AnyKind, JobKind
from tgrpo.training.demonstrations import Demonstration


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
    losses: tuple[float, ...] = ()  # of a warm start's batches


class WarmStartProgress(Record):
    batches: int
    losses: tuple[float, ...]  # of those that are done


class Window(Record):
    """The most tokens that a trainer takes in one sequence, if it has a limit."""

    tokens: int | None


class Discarded(Record):
    deleted: bool


class ReferenceRequest(Record):
    """Asks for an example's logprobs under other weights."""

    weights: Weights
    example: Example


class Logprobs(Record):
    values: Floats


def _update_identity(request: UpdateRequest) -> object:
    return request.parent.state_path, request.rebuilds, request.advantages


REFERENCE = JobKind(
    "reference",
    "rollout",
    ReferenceRequest,
    Logprobs,
    ("policy",),
    "logprobs",
    lambda asked: (asked.example.tokens.tolist(), asked.example.spans),
)

UPDATE = JobKind("update", "trainer", UpdateRequest, Update, ("policy",), "updates", _update_identity)
WARM_START = JobKind(
    "warm_start",
    "trainer",
    WarmStartRequest,
    Update,
    ("policy",),
    "warm start",
    lambda asked: asked.rebuilds,
)
WINDOW = JobKind("window", "trainer", Weights, Window, ("policy",), "logprobs", lambda weights: None)
OUTLOOK = JobKind("outlook", "trainer", Weights, Outlook, ("policy",), is_free=True, is_remembered=False)
DISCARD = JobKind(
    "discard", "trainer", Weights, Discarded, ("policy",), identity=lambda weights: weights.state_path, is_free=True
)


def training_kinds(config: Config) -> list[AnyKind]:
    """Returns the kinds of job that a training run calls for."""
    evolving: list[AnyKind] = [CONTRAST, GRADE] if config.rubrics.evolve else []
    return [ROLLOUT, *judging_kinds(config), *evolving, UPDATE]
