"""Judging one question's answers. Each match and each grading starts as soon as its answers exist."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from app.concurrency import together
from app.errors import Outage, Stopped, Unanswerable
from app.pipeline.jobs import Jobs
from app.pipeline.kinds import GRADE, MATCH, SCORE, GradeRequest, Kind, MatchRequest, Request, Result
from app.records import Entry, Evidence, Grade, Group, Match, Question, Rubric
from app.rewards.scoring import METHODS
from app.rewards.tournament import play_tournament, walkover
from app.text import digest, seed_from

EASY_MATCH = MatchRequest(
    question=Question(id="", query="What is the capital of France?", rubrics=[Rubric(description="Names Paris.")]),
    first="It rains.",
    second="It is Paris.",
)
Entries = Callable[[int], Awaitable[Entry]]


async def ask_judge(jobs: Jobs, kind: Kind[Request, Result], place: str, request: Request) -> Result:
    judge = jobs.config.judge
    identity = digest(
        judge.backend, judge.model, request.model_dump(exclude={"question": {"id"}}, exclude_defaults=True)
    )
    try:
        return await jobs.call(kind, f"{place}/{kind.name}-{identity}", request)
    except Outage as error:
        if not jobs.config.pipeline.skip_unjudgeable:
            raise
        # Only if the judge can decide an easy match is this job's failure its own.
        await jobs.call(MATCH, f"{place}/probe-{uuid.uuid4().hex}", EASY_MATCH)
        raise Unanswerable(str(error)) from None


async def play_match(
    jobs: Jobs, place: str, question: Question, slots: tuple[int, int], answers: tuple[str, str]
) -> Match:
    if match := walkover(*slots, answers):
        return match
    verdict = await ask_judge(jobs, MATCH, place, MatchRequest(question=question, first=answers[0], second=answers[1]))
    return Match(first=slots[0], second=slots[1], verdict=verdict)


async def grade_answer(jobs: Jobs, place: str, question: Question, answer: str) -> Grade | None:
    return await ask_judge(jobs, GRADE, place, GradeRequest(question=question, answer=answer)) if answer else None


async def judge_group(jobs: Jobs, place: str, question: Question, size: int, entry: Entries) -> Group:
    try:
        evidence = await _gather_evidence(jobs, place, question, size, entry)
    except Unanswerable as error:
        if not jobs.config.pipeline.skip_unjudgeable:
            advice = "To leave out groups that cannot be judged, add --set pipeline.skip_unjudgeable=true."
            raise Stopped(f"Question {question.id}: {error} {advice}") from None
        return Group(question=question, skipped=str(error))
    identity = digest(evidence.model_dump(exclude_defaults=True), jobs.config.reward.model_dump())
    score = await jobs.call(SCORE, f"{place}/score-{identity}", evidence)
    return Group(question=question, matches=evidence.matches, grades=evidence.grades, score=score)


async def _gather_evidence(jobs: Jobs, place: str, question: Question, size: int, entry: Entries) -> Evidence:
    settings, method = jobs.config.reward, METHODS[jobs.config.reward.method]

    async def answer(slot: int) -> str:
        return (await entry(slot)).answer

    async def play(first: int, second: int) -> Match:
        return await play_match(jobs, place, question, (first, second), (await answer(first), await answer(second)))

    async def grade(slot: int) -> Grade | None:
        return await grade_answer(jobs, place, question, await answer(slot))

    work: dict[str, Any] = {}
    if method.plays_matches:
        work["matches"] = play_tournament(
            settings, size, answer, play, seed_from(jobs.config.policy.seed, place, question.id)
        )
    if method.grades_answers:
        work["grades"] = together(map(grade, range(size)))
    found = dict(zip(work, await together(work.values()), strict=True))
    return Evidence(question=question, entries=[await entry(slot) for slot in range(size)], **found)
