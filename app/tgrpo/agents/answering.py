"""Greedy answers to a list of questions, for evaluation."""

from collections.abc import Sequence

from tgrpo.agents.jobs import ROLLOUT, RolloutRequest
from tgrpo.core.concurrency import together
from tgrpo.core.errors import Misconfigured
from tgrpo.core.records import Finish, Question, Rollout, Weights
from tgrpo.core.text import digest
from tgrpo.runtime.jobs import Jobs


async def answer(jobs: Jobs, place: str, question: Question, weights: Weights) -> Rollout:
    """Returns the agent's greedy rollout. `place` must differ wherever the weights do."""
    request = RolloutRequest(question=question, weights=weights, seed=jobs.config.policy.seed, greedy=True)
    if jobs.config.agent.is_set:  # a user's agent may read any column
        place += f"/{digest(question.model_dump())}"
    return await jobs.call(ROLLOUT, place, request)


def attempted(rollout: Rollout) -> Rollout:
    """Returns the rollout, or raises if the policy had no room to write, which is not the same as a blank answer."""
    if not rollout.calls and rollout.finish is Finish.MAX_RESPONSE_TOKENS and not rollout.traceback:
        raise Misconfigured(
            f"The prompt has {len(rollout.prompt.tokens):,} tokens, which leaves no room for an answer within "
            "rollout.max_total_tokens and the model's window. Shorten the question."
        )
    return rollout


async def held_out_answers(jobs: Jobs, questions: Sequence[Question], weights: Weights) -> list[Rollout]:
    """Answers questions within a training run, where a step's number names its weights."""
    return await together(answer(jobs, f"held-out-{weights.step}", question, weights) for question in questions)
