"""Single questions to the judge: a match, a grading, and the checks of an answer's citations."""

import uuid
from typing import TypeVar

from tgrpo.agents.tasks.citing import Claim, claims_in
from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.errors import Outage, Unanswerable
from tgrpo.core.records import CitationCheck, Entry, Grade, Match, Question, Rubric
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.rewards.jobs import GRADE, MATCH, GradeRequest, ListRequest, MatchRequest
from tgrpo.rewards.tournament import walkover
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import JobKind, Result

EASY_MATCH = MatchRequest(
    question=Question(id="", query="What is the capital of France?", rubrics=[Rubric(description="Names Paris.")]),
    first="It rains.",
    second="It is Paris.",
)
_SUPPORTED = Rubric(description="Says only what the sources in the question support.")
_RELEVANT = Rubric(description="Is about something that the sources in the question discuss.")
_NEEDS_SOURCE = Rubric(description="States facts that need a source, rather than introducing, linking or summing up.")


_Asked = TypeVar("_Asked", MatchRequest, ListRequest, GradeRequest)


def as_judged(question: Question, judge: JudgeSettings) -> Question:
    """Returns what a judge gets of a question, so that a column that it never sees cannot change a verdict's key."""
    if judge.backend in registry.plugins("judges"):
        return question
    plain = question.without_extras()
    return plain.model_copy(update={"answers": question.answers}) if judge.show_references else plain


async def ask_judge(jobs: Jobs, kind: JobKind[_Asked, Result], place: str, request: _Asked) -> Result:
    request = request.model_copy(update={"question": as_judged(request.question, jobs.config.judge)})
    try:
        result = await jobs.call(kind, place, request)
        # Journals of earlier releases hold verdicts on answers that were cut, which say nothing of the whole ones.
        return await jobs.call(kind, f"{place}/whole", request) if getattr(result, "truncated", False) else result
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
    """Returns an answer's grade, or None for a blank answer."""
    if not question.rubrics and answer:
        return Grade(scores=())
    return await ask_judge(jobs, GRADE, place, GradeRequest(question=question, answer=answer)) if answer else None


async def check_citations(jobs: Jobs, place: str, question: Question, entry: Entry) -> CitationCheck:
    """Checks whether an answer's sources support its claims.

    Each claim is graded like a small answer, so any judge can check citations.
    """

    async def scores(query: str, rubrics: list[Rubric], claim: Claim) -> tuple[float, ...]:
        request = GradeRequest(question=Question(id="", query=query, rubrics=rubrics), answer=claim.text)
        return (await ask_judge(jobs, GRADE, place, request)).scores

    async def f1(claim: Claim) -> float:
        if sources := [entry.sources[name] for name in claim.ids if name in entry.sources]:
            supported, relevant = await scores("Sources:\n\n" + "\n\n".join(sources), [_SUPPORTED, _RELEVANT], claim)
            return 2 * supported / (supported + 1) if relevant >= 0.5 else 0.0  # recall is support; precision is 1 or 0
        (needs_source,) = await scores(question.query, [_NEEDS_SOURCE], claim)
        return float(needs_source < 0.5)

    claims = claims_in(entry.answer)
    checked = claims if entry.sources and jobs.config.reward.citations else []
    cited = dict.fromkeys(name for claim in claims for name in claim.ids)
    return CitationCheck(cited=tuple(cited), claims=await together(map(f1, checked)))
