"""The jobs that run an agent: with the policy, a teacher or a served model."""

from tgrpo.core.records import Entry, Question, Rollout, Weights
from tgrpo.core.schema import Record
from tgrpo.runtime.kinds import JobKind


class RolloutRequest(Record):
    """Asks for one run of the agent."""

    question: Question
    weights: Weights
    seed: int = 0
    greedy: bool = False
    max_tokens: int | None = None  # with the prompt: the most that the trainer takes


class ServedRequest(Record):
    """Asks a model behind an OpenAI-compatible server for an answer."""

    question: Question
    model: str


def _rollout_identity(request: RolloutRequest) -> object:
    """Returns what decides a rollout.

    The job's place names the weights, since a rebuilt state is the same policy under new paths.
    """
    return request.question.model_dump(include={"id", "query", "messages", "passages"}), request.seed, request.greedy


_AGENT = ("policy.", "rollout.", "tools.", "task.", "plugins")
ROLLOUT = JobKind("rollout", "rollout", RolloutRequest, Rollout, ("policy", "tools"), _AGENT, _rollout_identity)
TEACH = JobKind(
    "teach", "rollout", RolloutRequest, Rollout, ("teacher", "tools"), (*_AGENT, "teacher."), _rollout_identity
)
SERVED = JobKind("served", "rollout", ServedRequest, Entry, ("server",), ("server", "task.", "rollout."))
