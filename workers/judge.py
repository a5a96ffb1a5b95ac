"""Judge jobs: one match each."""

from app.pipeline.kinds import MatchRequest
from app.pipeline.serving import Job
from app.records import Verdict
from workers.resources import Resources


async def match(resources: Resources, request: MatchRequest, job: Job) -> Verdict:
    judge = await resources.judge(job.config)
    return await judge.compare(request.question, request.first, request.second)
