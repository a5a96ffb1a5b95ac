"""Greedy answers to a list of questions, for evaluation."""

import asyncio
from collections.abc import Sequence

from app.pipeline.jobs import Jobs
from app.pipeline.kinds import ROLLOUT, RolloutRequest
from app.records import Question, Rollout, Weights
from app.text import digest


async def answer(jobs: Jobs, scope: str, question: Question, weights: Weights) -> Rollout:
    request = RolloutRequest(question=question, weights=weights, seed=jobs.config.policy.seed, greedy=True)
    return await jobs.call(ROLLOUT, f"{scope}/answer-{digest(question.id, question.query)}", request)


async def answer_all(jobs: Jobs, scope: str, questions: Sequence[Question], weights: Weights) -> list[Rollout]:
    """`scope` must differ wherever the weights, the prompt or the tools do."""
    async with asyncio.TaskGroup() as tasks:
        answers = [tasks.create_task(answer(jobs, scope, question, weights)) for question in questions]
    return [task.result() for task in answers]
