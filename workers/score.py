"""Score jobs: from one group's verdicts to its advantages."""

from app.pipeline.kinds import ScoreRequest
from app.pipeline.serving import Job
from app.records import Score
from app.rewards.tournament import score_group
from workers.resources import Resources


async def score(resources: Resources, request: ScoreRequest, job: Job) -> Score:
    return score_group(request.entries, request.matches, job.config.reward.format_weight)
