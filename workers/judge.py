"""Judge jobs: one match, or one grading, each."""

from app.pipeline.kinds import GradeRequest, MatchRequest
from app.pipeline.serving import Job
from app.records import Grade, Verdict
from workers.resources import Resources


async def match(resources: Resources, request: MatchRequest, job: Job) -> Verdict:
    judge = await resources.judge(job.config)
    return await judge.compare(request.question, request.first, request.second)


async def grade(resources: Resources, request: GradeRequest, job: Job) -> Grade:
    return await (await resources.judge(job.config)).grade(request.question, request.answer)
