"""Tournaments for answers from anywhere."""

from typing import Any

from app.data.answers import Contest
from app.errors import Unanswerable
from app.pipeline.groups import play_group, unless_skipping
from app.pipeline.jobs import Jobs
from app.records import Entry
from app.text import digest


async def rank_one(jobs: Jobs, contest: Contest) -> dict[str, Any]:
    """Its place is named by content, so an edited file pays only for the lines that changed."""
    question, entries = contest.question.model_copy(update={"id": ""}), contest.entries

    async def entry(slot: int) -> Entry:
        return entries[slot]

    place = f"rank-{digest(question.model_dump(exclude_defaults=True))}"
    line: dict[str, Any] = {"rewards": None, "advantages": None, "answers": [entry.answer for entry in entries]}
    try:
        matches, score = await play_group(jobs, place, question, len(entries), entry)
    except* Unanswerable as errors:
        line |= {"format": None, "requests": None, "skipped": unless_skipping(jobs, contest.question, errors)}
    else:
        judged = {(entries[m.first].answer, entries[m.second].answer) for m in matches if m.decided_by == "judge"}
        line |= {"rewards": score.rewards, "advantages": score.advantages}
        line |= {"format": score.format if contest.has_format else None, "requests": len(judged)}
    return line
