"""Rubric jobs: a chat model writes a question's first rubrics, or contrasts a group's answers."""

from collections.abc import Callable

from tgrpo.jobs.kinds import Text
from tgrpo.queue.worker import Job
from tgrpo.rewards import evolution
from tgrpo.rewards.evolution import Rubrics
from tgrpo_workers.resources import Resources

_MAX_TOKENS = 4096


async def _write(
    resources: Resources, job: Job, instructions: str, prompt: Text, read: Callable[[str], Rubrics]
) -> Rubrics:
    chat = await resources.rubric_writer(job.config)
    return await chat.ask(instructions, prompt.text, lambda reply: read(reply.text), max_tokens=_MAX_TOKENS)


async def contrast(resources: Resources, prompt: Text, job: Job) -> Rubrics:
    return await _write(resources, job, evolution.CONTRAST, prompt, evolution.read_contrast)


async def first_rubrics(resources: Resources, prompt: Text, job: Job) -> Rubrics:
    return await _write(resources, job, evolution.FIRST, prompt, evolution.read_first)
