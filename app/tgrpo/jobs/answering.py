"""Greedy answers to a list of questions, for evaluation."""

from collections.abc import Sequence

from tgrpo.concurrency import together
from tgrpo.jobs.kinds import ROLLOUT, RolloutRequest
from tgrpo.queue.dispatcher import Jobs
from tgrpo.records import Question, Rollout, Weights
from tgrpo.text import digest


async def answer(jobs: Jobs, scope: str, question: Question, weights: Weights) -> Rollout:
    """`scope` must differ wherever the weights, the prompt or the tools do."""
    request = RolloutRequest(question=question, weights=weights, seed=jobs.config.policy.seed, greedy=True)
    return await jobs.call(
        ROLLOUT, f"{scope}/answer-{digest(question.model_dump(include={'id', 'query', 'passages'}))}", request
    )


async def held_out_answers(jobs: Jobs, questions: Sequence[Question], weights: Weights) -> list[Rollout]:
    """Within a training run, where a step names its weights."""
    return await together(answer(jobs, f"held-out-{weights.step}", question, weights) for question in questions)
