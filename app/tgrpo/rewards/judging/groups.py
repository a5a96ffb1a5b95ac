"""Judging one question's answers. Each match and each grading starts as soon as its answers exist."""

from collections.abc import Awaitable, Callable
from typing import Any

from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.errors import Misconfigured, Stopped, Unanswerable, is_too_long
from tgrpo.core.records import CitationCheck, Entry, Evidence, Grade, Group, Listing, Match, Question
from tgrpo.core.text import seed_from
from tgrpo.models.prompting import numbered
from tgrpo.rewards.base import method_named
from tgrpo.rewards.jobs import SCORE
from tgrpo.rewards.judging.calls import check_citations, grade_answer, play_match
from tgrpo.rewards.judging.lists import score_lists
from tgrpo.rewards.judging.prefix_cache import PrefixWarmer
from tgrpo.rewards.tournament import play_rematch, play_tournament, walkover
from tgrpo.runtime.jobs import Jobs

Entries = Callable[[int], Awaitable[Entry]]


def skipped_group(jobs: Jobs, question: Question, error: Unanswerable) -> Group:
    """Leaves out a group that is too long to judge. Any other failure stops the command, unless the user allows it."""
    if not (is_too_long(error) or jobs.config.pipeline.skip_unjudgeable):
        advice = "To leave out groups that cannot be judged, add --set pipeline.skip_unjudgeable=true."
        raise Stopped(
            f"Question {question.id}: {error}" + ("" if isinstance(error, Misconfigured) else f" {advice}")
        ) from None
    return Group(question=question, skipped=str(error))


async def judge_group(jobs: Jobs, place: str, question: Question, size: int, entry: Entries) -> Group:
    try:
        evidence = await _gather_evidence(jobs, place, question, size, entry)
    except Unanswerable as error:
        return skipped_group(jobs, question, error)
    score = await jobs.call(SCORE, place, evidence)
    verdicts = {name: getattr(evidence, name) for name in ("matches", "rematch", "lists", "grades")}
    return Group(question=question, score=score, **verdicts)


async def _gather_evidence(jobs: Jobs, place: str, question: Question, size: int, entry: Entries) -> Evidence:
    settings, method = jobs.config.reward, method_named(jobs.config.reward.method)

    seed, judge = seed_from(jobs.config.policy.seed, place, question.id), jobs.config.judge
    warmer = PrefixWarmer(judge.warm_cache and registry.spec("judges", judge.backend).caches_prefixes)
    asked = f"{question.query}\n{numbered(question.rubrics)}"

    async def answer(slot: int) -> str:
        return (await entry(slot)).answer

    async def play(first: int, second: int) -> Match:
        texts = await answer(first), await answer(second)
        if match := walkover(first, second, texts):
            return match
        async with warmer.sharing(asked, texts[0]):
            return await play_match(jobs, place, question, (first, second), texts)

    async def show_together() -> list[Listing]:
        answers = [await answer(slot) for slot in range(size)]
        return await score_lists(jobs, place, question, answers, settings.repeats, seed)

    async def grade(slot: int) -> Grade | None:
        if not (text := await answer(slot)):
            return None
        async with warmer.sharing(asked):
            return await grade_answer(jobs, place, question, text)

    async def check(slot: int) -> CitationCheck:
        return await check_citations(jobs, place, question, await entry(slot))

    work: dict[str, Any] = {}
    if method.plays_matches and settings.schedule == "listwise":
        work["lists"] = show_together()
    elif method.plays_matches:
        work["matches"] = play_tournament(settings, size, answer, play, seed)
    if method.grades_answers or jobs.config.rubrics.evolve:  # grades show which rubrics separate the answers
        work["grades"] = together(map(grade, range(size)))
    if method.checks_citations:
        work["citations"] = together(map(check, range(size)))
    found = dict(zip(work, await together(work.values()), strict=True))
    entries = [await entry(slot) for slot in range(size)]
    rematch = await play_rematch(settings, [each.answer for each in entries], found.get("matches", ()), play)
    return Evidence(question=question, entries=entries, rematch=rematch, **found)
