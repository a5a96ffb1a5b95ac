"""Judge jobs: one match, or one grading, each."""

from tgrpo.jobs.kinds import GradeRequest, MatchRequest
from tgrpo.queue.worker import Job
from tgrpo.records import Grade, Verdict
from tgrpo_workers.resources import Resources


async def match(resources: Resources, request: MatchRequest, job: Job) -> Verdict:
    judge = await resources.judge(job.config)
    return await judge.compare(request.question, request.first, request.second)


async def grade(resources: Resources, request: GradeRequest, job: Job) -> Grade:
    return await (await resources.judge(job.config)).grade(request.question, request.answer)
