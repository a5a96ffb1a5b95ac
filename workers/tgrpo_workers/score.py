"""Score jobs: from one group's verdicts to its advantages."""

from tgrpo.queue.worker import Job
from tgrpo.records import Evidence, Score
from tgrpo.rewards.scoring import score_group
from tgrpo.services.threads import in_thread
from tgrpo_workers.resources import Resources


async def score(resources: Resources, evidence: Evidence, job: Job) -> Score:
    return await in_thread(lambda: score_group(job.config.reward, evidence))
