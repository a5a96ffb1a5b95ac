"""One question's tournament. Each match starts as soon as its two answers exist."""

import uuid
from collections.abc import Awaitable, Callable, Sequence

from app.errors import Outage, Stopped, Unanswerable, first_leaf
from app.pipeline.jobs import Jobs
from app.pipeline.kinds import MATCH, SCORE, MatchRequest, ScoreRequest
from app.records import Entry, Match, Question, Rubric, Score
from app.rewards.schedules import round_robin
from app.rewards.tournament import walkover
from app.text import digest

EASY_MATCH = MatchRequest(
    question=Question(id="", query="What is the capital of France?", rubrics=[Rubric(description="Names Paris.")]),
    first="It rains.",
    second="It is Paris.",
)


async def play_match(
    jobs: Jobs, place: str, question: Question, slots: tuple[int, int], answers: tuple[str, str]
) -> Match:
    if match := walkover(*slots, answers):
        return match
    request = MatchRequest(question=question, first=answers[0], second=answers[1])
    judge = jobs.config.judge
    identity = digest(judge.backend, judge.model, question.model_dump(exclude_defaults=True), answers)
    try:
        verdict = await jobs.call(MATCH, f"{place}/match-{identity}", request)
    except Outage as error:
        if not jobs.config.pipeline.skip_unjudgeable:
            raise
        # Only if the judge can decide an easy match is this one's failure its own.
        await jobs.call(MATCH, f"{place}/probe-{uuid.uuid4().hex}", EASY_MATCH)
        raise Unanswerable(str(error)) from None
    return Match(first=slots[0], second=slots[1], verdict=verdict)


async def play_group(
    jobs: Jobs, place: str, question: Question, size: int, entry: Callable[[int], Awaitable[Entry]]
) -> tuple[Sequence[Match], Score]:
    async def play(first: int, second: int) -> Match:
        answers = (await entry(first)).answer, (await entry(second)).answer
        return await play_match(jobs, place, question, (first, second), answers)

    matches = await round_robin(size, play)
    request = ScoreRequest(entries=[await entry(slot) for slot in range(size)], matches=matches)
    identity = digest(request.model_dump(exclude_defaults=True), jobs.config.reward.model_dump())
    return matches, await jobs.call(SCORE, f"{place}/score-{identity}", request)


def unless_skipping(jobs: Jobs, question: Question, errors: BaseException) -> str:
    """Why a group is left out. Stops the command instead, unless the user has asked for such groups to be skipped."""
    cause = str(first_leaf(errors))
    if not jobs.config.pipeline.skip_unjudgeable:
        advice = "To leave out groups that cannot be judged, add --set pipeline.skip_unjudgeable=true."
        raise Stopped(f"Question {question.id}: {cause} {advice}")
    return cause
