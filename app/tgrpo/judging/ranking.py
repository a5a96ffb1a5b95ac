"""Rewards for answers from anywhere."""

from typing import Any

from tgrpo.data.answers import Contest
from tgrpo.judging.groups import judge_group
from tgrpo.queue.dispatcher import Jobs
from tgrpo.records import Entry
from tgrpo.rewards.tournament import judged
from tgrpo.text import digest


async def rank_one(jobs: Jobs, contest: Contest) -> dict[str, Any]:
    """Its place is named by content, so an edited file pays only for the lines that changed."""
    entries, answers = contest.entries, [entry.answer for entry in contest.entries]
    name = digest(contest.question.model_dump(exclude={"id"}, exclude_defaults=True))

    async def entry(slot: int) -> Entry:
        return entries[slot]

    group = await judge_group(jobs, f"rank-{name}", contest.question, len(entries), entry)
    if (score := group.score) is None:
        return dict.fromkeys(("rewards", "advantages", "format", "requests")) | {
            "answers": answers,
            "skipped": group.skipped,
        }
    compared = {(answers[match.first], answers[match.second]) for match in judged(group.matches)}
    graded = {answer for answer, grade in zip(answers, group.grades, strict=False) if grade}
    return {
        "rewards": score.rewards,
        "advantages": score.advantages,
        "answers": answers,
        "format": score.format if contest.has_format else None,
        "requests": len(compared) + len(graded),
    } | ({"hard_fallback": True} if score.hard_fallback else {})
