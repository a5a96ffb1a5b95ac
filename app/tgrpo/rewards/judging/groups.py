"""Judging one question's answers. Each match and each grading starts as soon as its answers exist."""

from collections.abc import Awaitable, Callable
from typing import Any

from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.errors import Misconfigured, Stopped, Unanswerable, is_too_long
from tgrpo.core.records import CitationCheck, Entry, Evidence, Grade, Group, Listing, Match, Question, Support
from tgrpo.core.text import seed_from
from tgrpo.models.prompting import numbered
from tgrpo.rewards.base import method_named
from tgrpo.rewards.briefing import as_shown, shown_evidence
from tgrpo.rewards.jobs import SCORE
from tgrpo.rewards.judging.calls import grade_entry, play_match
from tgrpo.rewards.judging.functions import FunctionValues, function_values
from tgrpo.rewards.judging.lists import score_lists
from tgrpo.rewards.judging.prefix_cache import PrefixWarmer
from tgrpo.rewards.judging.sources import check_citations, check_support
from tgrpo.rewards.support import has_lookups
from tgrpo.rewards.tournament import play_rematch, play_tournament, walkover
from tgrpo.runtime.jobs import Calls

Entries = Callable[[int], Awaitable[Entry]]


def skipped_group(jobs: Calls, question: Question, error: Unanswerable) -> Group:
    """Leaves out a group that is too long to judge. Any other failure stops the command, unless the user allows it."""
    if not (is_too_long(error) or jobs.config.pipeline.skip_unjudgeable):
        advice = "To leave out groups that cannot be judged, add --set pipeline.skip_unjudgeable=true."
        raise Stopped(
            f"Question {question.id}: {error}" + ("" if isinstance(error, Misconfigured) else f" {advice}")
        ) from None
    return Group(question=question, skipped=str(error))


async def judge_group(
    jobs: Calls, place: str, question: Question, size: int, entry: Entries, functions: FunctionValues | None = None
) -> Group:
    """`functions` has the values of the user's reward functions, if they have been called already."""
    try:
        evidence = await _gather_evidence(jobs, place, question, size, entry, functions)
    except Unanswerable as error:
        return skipped_group(jobs, question, error)
    score = await jobs.call(SCORE, place, evidence)
    verdicts = {name: getattr(evidence, name) for name in ("matches", "rematch", "lists", "grades", "support")}
    return Group(question=question, score=score, **verdicts)


async def _gather_evidence(
    jobs: Calls, place: str, question: Question, size: int, given: Entries, functions: FunctionValues | None
) -> Evidence:
    settings, method = jobs.config.reward, method_named(jobs.config.reward.method)

    name = "0" if place.startswith("rank-") else question.id  # a given group's id may be only its row's number
    seed, judge = seed_from(jobs.config.policy.seed, place, name), jobs.config.judge
    warmer = PrefixWarmer(judge.warm_cache and registry.spec("judges", judge.backend).caches_prefixes)
    asked, arrived = f"{question.query}\n{numbered(question.rubrics)}", dict[int, Entry]()

    async def entry(slot: int) -> Entry:
        if slot not in arrived:
            whole = await given(slot)
            arrived[slot] = arrived.get(slot) or as_shown(whole, judge)
        return arrived[slot]

    async def everyone() -> list[Entry]:
        return [await entry(slot) for slot in range(size)]

    async def entrant(slot: int) -> str:
        return (await entry(slot)).entrant

    async def play(first: int, second: int) -> Match:
        pair = await entry(first), await entry(second)
        if match := walkover(first, second, (pair[0].entrant, pair[1].entrant)):
            return match
        async with warmer.sharing(asked, pair[0].answer, *(use.result for use in shown_evidence(pair[0]))):
            return await play_match(jobs, place, question, (first, second), pair)

    async def show_together() -> list[Listing]:
        return await score_lists(jobs, place, question, await everyone(), settings.repeats, seed)

    async def grade(slot: int) -> Grade | None:
        if not (await entry(slot)).answer:
            return None
        async with warmer.sharing(asked):
            return await grade_entry(jobs, place, question, await entry(slot))

    async def check(slot: int) -> CitationCheck:
        return await check_citations(jobs, place, question, await entry(slot))

    async def support(slot: int) -> Support | None:
        return await check_support(jobs, place, question, await entry(slot))

    async def call_functions() -> FunctionValues:
        return await function_values(jobs, place, question, await everyone()) if functions is None else functions

    work: dict[str, Any] = {"functions": call_functions()} if settings.functions else {}
    if method.plays_matches and settings.schedule == "listwise":
        work["lists"] = show_together()
    elif method.plays_matches:
        work["matches"] = play_tournament(settings, size, entrant, play, seed)
    if method.grades_answers or jobs.config.rubrics.evolve:  # grades show which rubrics separate the answers
        work["grades"] = together(map(grade, range(size)))
    if method.checks_citations:
        work["citations"] = together(map(check, range(size)))
    if settings.support_weight:
        work["support"] = together(map(support, range(size)))
    found, entries = dict(zip(work, await together(work.values()), strict=True)), await everyone()
    if not has_lookups(question, entries):
        found.pop("support", None)
    rematch = await play_rematch(settings, [each.entrant for each in entries], found.get("matches", ()), play)
    if settings.method in registry.TABLES["rewards"]:  # only a plugin's method may read trajectories
        entries = [each.model_copy(update={"trajectory": None}) for each in entries]
    return Evidence(question=question, entries=entries, rematch=rematch, **found)
