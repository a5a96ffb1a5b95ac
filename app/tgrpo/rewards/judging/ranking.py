"""Rewards for answers from anywhere."""

from dataclasses import dataclass, field
from typing import Any

from tgrpo.core.records import Entry, Question
from tgrpo.core.text import digest
from tgrpo.rewards.briefing import as_shown
from tgrpo.rewards.given_groups import AnswerGroup
from tgrpo.rewards.judging.functions import FunctionValues, function_values
from tgrpo.rewards.judging.groups import judge_group
from tgrpo.rewards.signal import judged
from tgrpo.runtime.jobs import Calls

_ALWAYS_SHOWN = ("id", "terms", "rewards", "advantages", "answers", "format", "requests")


@dataclass(frozen=True)
class Ranking:
    """One group's rewards and advantages, with a value for each answer. They are None if the group was skipped."""

    rewards: list[float | None] | None
    advantages: list[float] | None
    answers: list[str]
    format: list[float] | None  # the format reward; None for bare answers, which have no format to check
    requests: int | None  # the verdicts and grades that the rewards rest on
    skipped: str = ""  # why the group could not be judged
    hard_fallback: bool = False  # soft verdicts were asked for, but the judge gave no probabilities
    no_signal: str = ""  # why the answers were not told apart: blank, identical, ties, one_position or equal
    format_reasons: list[str] | None = None  # "ok" or the first rule broken, if any transcript broke one
    id: str = ""  # the question's
    terms: dict[str, list[float | None]] = field(default_factory=dict)  # each part of the reward, before its weight
    unsupported_claims: list[list[str]] | None = None  # of each answer, where support was checked

    def as_row(self) -> dict[str, Any]:
        """Returns it as a line of `tgrpo rank`, which leaves out the notes that do not apply."""
        return {name: value for name, value in vars(self).items() if value or name in _ALWAYS_SHOWN}


def place_of(question: Question) -> str:
    """Names a group by its content, so an edited file pays only for what changed."""
    return f"rank-{digest(question.without_extras().model_dump(exclude={'id'}, exclude_defaults=True))}"


async def rank_group(
    jobs: Calls, given: AnswerGroup, place: str = "", functions: FunctionValues | None = None
) -> Ranking:
    """Judges and scores one group. One from a run has its `place` there, and may have its functions' values."""
    entries, answers = given.entries, [entry.answer for entry in given.entries]

    async def entry(slot: int) -> Entry:
        return entries[slot]

    place, question = place or place_of(given.question), given.question
    if functions is None:  # first, so that a broken one costs nothing
        functions = await function_values(jobs, place, question, entries)
    group = await judge_group(jobs, place, question, len(entries), entry, functions)
    if (score := group.score) is None:
        return Ranking(None, None, answers, None, None, skipped=group.skipped, id=question.id)
    played = [*judged(group.matches), *([group.rematch] if group.rematch else [])]
    entrants = [as_shown(each, jobs.config.judge).entrant for each in entries]
    compared = {(entrants[match.first], entrants[match.second]) for match in played}
    graded = {entrant for entrant, grade in zip(entrants, group.grades, strict=False) if grade}
    terms = {"tournament": score.tournament} if group.matches or group.lists else {}
    terms |= {"format": score.format} if given.has_format else {}
    return Ranking(
        rewards=list(score.rewards),
        advantages=list(score.advantages),
        answers=answers,
        format=list(score.format) if given.has_format else None,
        requests=len(compared) + len(group.lists) + len(graded),
        hard_fallback=score.hard_fallback,
        no_signal=score.no_signal,
        format_reasons=[entry.format for entry in entries] if given.has_format and not all(score.format) else None,
        id=question.id,
        terms={name: list(values) for name, values in (terms | score.terms).items()},
        unsupported_claims=[list(check.unsupported) if check else [] for check in group.support] or None,
    )
