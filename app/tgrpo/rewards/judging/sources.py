"""Checking claims against sources: all of an answer's against its tool results, or each citation against its own.

A judge does this as a grading whose question holds the sources, so any judge can. So can an entailment model.
"""

import math
from collections.abc import Sequence

from tgrpo.agents.tasks.citing import Claim, claims_in
from tgrpo.core.concurrency import together
from tgrpo.core.records import CitationCheck, Entry, Question, Rubric, Support
from tgrpo.core.text import cut_middle
from tgrpo.rewards.briefing import LEAST_ROOM, rooms
from tgrpo.rewards.claims import claims_of
from tgrpo.rewards.jobs import ENTAIL, GRADE, EntailmentRequest, GradeRequest, judging_kinds
from tgrpo.rewards.judging.calls import ask_judge
from tgrpo.rewards.passages import passages_within, shortened
from tgrpo.rewards.support import sources_of, support_from
from tgrpo.runtime.jobs import Calls

_MOST_CLAIMS, _QUESTION_CHARS = 64, 2000  # in one grading
_SUPPORTED = Rubric(description="Says only what the sources in the question support.")
_RELEVANT = Rubric(description="Is about something that the sources in the question discuss.")
_NEEDS_SOURCE = Rubric(description="States facts that need a source, rather than introducing, linking or summing up.")
_CLAIM_SUPPORTED = (
    "Claim {number} is stated in the sources, or follows from them. What you know yourself does not count."
)
_ONLY_DECLINES = Rubric(description="All that the claims say is that no answer was found. They offer no fact or guess.")


async def _graded(
    jobs: Calls, place: str, sources: Sequence[str], claims: Sequence[str], text: str, rubrics: Sequence[Rubric]
) -> tuple[float, ...]:
    """Grades a text that makes some claims. If the sources do not fit, the passages about those claims are kept."""

    def request(room: int | None) -> GradeRequest:
        kept = None if room is None else passages_within(sources, claims, room)
        shown = sources if kept is None else dict.fromkeys(shortened(source, kept) for source in sources)
        query = "Sources:\n\n" + "\n\n".join(shown or ["(none)"])
        return GradeRequest(question=Question(id="", query=query, rubrics=rubrics), answer=text)

    texts = [text, *(rubric.description for rubric in rubrics)]
    return (
        await ask_judge(jobs, GRADE, place, map(request, rooms(jobs.config.judge, texts, sources, LEAST_ROOM)))
    ).scores


async def _entailed(
    jobs: Calls, place: str, query: str, claims: Sequence[str], sources: Sequence[str]
) -> Sequence[float]:
    return (await jobs.call(ENTAIL, place, EntailmentRequest(question=query, claims=claims, sources=sources))).scores


async def try_entailment(jobs: Calls) -> None:
    """Loads the entailment model, if the agent's answers will need it, before anything is paid for."""
    if ENTAIL in judging_kinds(jobs.config) and jobs.config.uses_tools:
        await _entailed(jobs, "trial", "", ["It rains."], ["Rain is falling."])


async def check_support(jobs: Calls, place: str, question: Question, entry: Entry) -> Support | None:
    """Checks all of an answer's claims in one call. Returns None for a blank answer."""
    if not entry.answer:
        return None
    (claims, admits), sources = claims_of(entry.answer), sources_of(question, entry.evidence)
    asked = cut_middle(
        next((m.content for m in reversed(question.conversation) if m.role == "user"), ""), _QUESTION_CHARS
    )
    is_local = jobs.config.support.backend == "local"
    if not (claims and (sources or (entry.evidence and not is_local))):
        return support_from(claims, [0.0] * len(claims), sources, admits=admits)
    if is_local:
        return support_from(claims, await _entailed(jobs, place, asked, claims, sources), sources, admits=admits)
    size = math.ceil(len(claims) / _MOST_CLAIMS)  # in a very long answer, neighbours are checked as one
    joined = [" ".join(claims[start : start + size]) for start in range(0, len(claims), size)]
    lines = [f"In reply to: {' '.join(asked.split())}", *(f"Claim {n}: {claim}" for n, claim in enumerate(joined, 1))]
    rubrics = [Rubric(description=_CLAIM_SUPPORTED.format(number=number + 1)) for number in range(len(joined))]
    *scores, declines = await _graded(jobs, place, sources, joined, "\n".join(lines), [*rubrics, _ONLY_DECLINES])
    scores = [score * bool(sources) for score in scores]
    if declines > 0.5 and max(scores) <= 0.5:  # it says so in words that `claims_of` does not know
        return Support(says_not_found=True)
    return support_from(claims, [scores[number // size] for number in range(len(claims))], sources, admits=admits)


async def check_citations(jobs: Calls, place: str, question: Question, entry: Entry) -> CitationCheck:
    """Checks each cited span against the sources that it cites, and whether each other span needed a source."""
    is_local = jobs.config.support.backend == "local"

    async def f1(claim: Claim) -> float:
        if sources := [entry.sources[name] for name in claim.ids if name in entry.sources]:
            if is_local:
                (supported,), relevant = await _entailed(jobs, place, "", [claim.text], sources), 1.0
            else:
                supported, relevant = await _graded(
                    jobs, place, sources, [claim.text], claim.text, [_SUPPORTED, _RELEVANT]
                )
            return 2 * supported / (supported + 1) if relevant >= 0.5 else 0.0  # recall is support; precision is 1 or 0
        if is_local:
            return float(not claims_of(claim.text)[0])
        asked = GradeRequest(question=Question(id="", query=question.query, rubrics=[_NEEDS_SOURCE]), answer=claim.text)
        return float((await ask_judge(jobs, GRADE, place, [asked])).scores[0] < 0.5)

    claims = claims_in(entry.answer)
    checked = claims if entry.sources and jobs.config.reward.citations else []
    cited = dict.fromkeys(name for claim in claims for name in claim.ids)
    return CitationCheck(cited=tuple(cited), claims=await together(map(f1, checked)))
