"""Score jobs: from one group's verdicts to its advantages."""

from app.pipeline.serving import Job
from app.records import Evidence, Score
from app.rewards.scoring import score_group
from app.services.threads import in_thread
from workers.resources import Resources


async def score(resources: Resources, evidence: Evidence, job: Job) -> Score:
    return await in_thread(lambda: score_group(job.config.reward, evidence))
