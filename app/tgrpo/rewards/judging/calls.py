"""Single questions to the judge: a match and a grading."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from tgrpo.core import registry
from tgrpo.core.errors import Outage, Unanswerable, is_too_long
from tgrpo.core.records import Briefing, Entry, Grade, Match, Question, Rubric
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.data.conversations import as_query
from tgrpo.models.reasoning import without_reasoning
from tgrpo.rewards.briefing import as_shown, as_texts, briefings
from tgrpo.rewards.jobs import GRADE, MATCH, GradeRequest, ListRequest, MatchRequest
from tgrpo.rewards.tournament import walkover
from tgrpo.runtime.jobs import Calls
from tgrpo.runtime.kinds import JobKind, Result

EASY_MATCH = MatchRequest(
    question=Question(id="", query="What is the capital of France?", rubrics=[Rubric(description="Names Paris.")]),
    first="It rains.",
    second="It is Paris.",
)

_Asked = TypeVar("_Asked", MatchRequest, ListRequest, GradeRequest)


def as_judged(question: Question, judge: JudgeSettings) -> Question:
    """Returns what a judge gets of a question, so that a column that it never sees cannot change a verdict's key."""
    said = [m.with_content(without_reasoning(m.content)) if m.role == "assistant" else m for m in question.messages]
    if any(len(one.content) < len(two.content.strip()) for one, two in zip(said, question.messages, strict=True)):
        question = question.model_copy(update={"query": as_query(said), "messages": tuple(said)})
    if judge.backend in registry.plugins("judges"):
        return question
    plain = question.without_extras()
    return plain.model_copy(update={"answers": question.answers}) if judge.show_references else plain


def requests_for(
    judge: JudgeSettings,
    question: Question,
    entries: Sequence[Entry],
    request: Callable[[Sequence[str], Briefing], _Asked],
    least_room: int = 0,
) -> Iterator[_Asked]:
    """Yields a request about some entries, and then the same with less and less of their evidence."""
    entries = [as_shown(entry, judge) for entry in entries]
    if judge.backend in registry.plugins("judges"):
        return (request(texts, Briefing()) for texts in as_texts(judge, question, entries))
    answers = [entry.answer for entry in entries]
    return (request(answers, briefing) for briefing in briefings(judge, question, entries, least_room))


async def ask_judge(jobs: Calls, kind: JobKind[_Asked, Result], place: str, requests: Iterable[_Asked]) -> Result:
    """Returns the result of the first request that is not too long for the judge."""
    for request in requests:
        try:
            return await _ask(jobs, kind, place, request)
        except Unanswerable as error:
            if not is_too_long(refusal := error):
                raise
    raise refusal


async def _ask(jobs: Calls, kind: JobKind[_Asked, Result], place: str, request: _Asked) -> Result:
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
    jobs: Calls, place: str, question: Question, slots: tuple[int, int], entries: tuple[Entry, Entry]
) -> Match:
    first, second = (as_shown(entry, jobs.config.judge) for entry in entries)
    if match := walkover(*slots, (first.entrant, second.entrant)):
        return match

    def request(answers: Sequence[str], briefing: Briefing) -> MatchRequest:
        return MatchRequest(question=question, first=answers[0], second=answers[1], briefing=briefing)

    verdict = await ask_judge(jobs, MATCH, place, requests_for(jobs.config.judge, question, (first, second), request))
    return Match(first=slots[0], second=slots[1], verdict=verdict)


async def grade_entry(jobs: Calls, place: str, question: Question, entry: Entry) -> Grade | None:
    """Returns an entry's grade, or None for a blank answer."""
    if not (entry.answer and question.rubrics):
        return Grade(scores=()) if entry.answer else None

    def request(answers: Sequence[str], briefing: Briefing) -> GradeRequest:
        return GradeRequest(question=question, answer=answers[0], briefing=briefing)

    return await ask_judge(jobs, GRADE, place, requests_for(jobs.config.judge, question, [entry], request))


async def grade_answer(jobs: Calls, place: str, question: Question, answer: str) -> Grade | None:
    """Grades an answer alone and by the built-in criteria, so that an evaluation's scores mean the same for any run."""
    if not (answer and question.rubrics):
        return Grade(scores=()) if answer else None
    return await ask_judge(jobs, GRADE, place, [GradeRequest(question=question, answer=answer)])
