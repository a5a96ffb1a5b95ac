"""The jobs that run an agent: with the policy, a teacher or a served model."""

from dataclasses import replace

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
    asked = request.question.model_dump(include={"id", "query", "messages", "passages"}, exclude_defaults=True)
    return {"messages": (), "passages": ()} | asked, request.seed, request.greedy


ROLLOUT = JobKind("rollout", "rollout", RolloutRequest, Rollout, ("policy", "tools"), "rollouts", _rollout_identity)
STEP_ROLLOUT = replace(ROLLOUT, is_named_by_place=True)  # in a run, whose questions and settings are fixed
TEACH = JobKind("teach", "rollout", RolloutRequest, Rollout, ("teacher", "tools"), "transcripts", _rollout_identity)
SERVED = JobKind("served", "rollout", ServedRequest, Entry, ("server",), "served")
