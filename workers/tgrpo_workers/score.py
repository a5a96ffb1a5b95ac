"""Score jobs: from one group's verdicts to its advantages."""

from tgrpo.core.records import Evidence, Score
from tgrpo.core.threads import in_thread
from tgrpo.rewards.scoring import score_group
from tgrpo_workers.resources import Resources, RunJob


async def score(resources: Resources, evidence: Evidence, job: RunJob) -> Score:
    return await in_thread(lambda: score_group(job.spec.config.reward, evidence))
