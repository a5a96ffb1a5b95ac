"""Each question's evolving rubrics over a run."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tgrpo.core.errors import Unanswerable, is_too_long
from tgrpo.core.records import Commit, Group, Question, Rubric
from tgrpo.core.text import digest
from tgrpo.rewards.evolution import contrast_prompt, novel, sift
from tgrpo.rewards.jobs import CONTRAST
from tgrpo.rewards.judging.groups import Entries, judge_group, skipped_group
from tgrpo.rewards.signal import distinct
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import Text
from tgrpo.training.checkpoints import buffers_after


def changed_buffers(groups: Sequence[Group]) -> dict[str, tuple[Rubric, ...]]:
    return {digest(group.question.query): group.rubrics.kept for group in groups if group.rubrics}


class RubricBook:
    """Keeps each question's evolving rubrics, starting from what is committed.

    Groups of one question take turns in the order that they were admitted, so each sees the buffer that the one before
    left, however steps overlap and wherever a run was stopped.
    """

    def __init__(self, jobs: Jobs, commits: Iterable[Commit]) -> None:
        self._jobs, self._settings, self._buffers = jobs, jobs.config.rubrics, buffers_after(commits)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def judge(self, place: str, question: Question, size: int, entry: Entries) -> Group:
        if not self._settings.evolve:
            return await judge_group(self._jobs, place, question, size, entry)
        async with self._turns[digest(question.query)]:
            buffer = self._buffers.get(digest(question.query), ())
            known = question.model_copy(update={"rubrics": question.rubrics + buffer})
            answers = [(await entry(slot)).answer for slot in range(size)]
            try:
                added = await self._propose(place, known, answers)
            except Unanswerable as error:
                return skipped_group(self._jobs, question, error)
            widened = known.model_copy(update={"rubrics": (*known.rubrics, *added)})
            group = await judge_group(self._jobs, place, widened, size, entry)
            if group.score and len(distinct(answers)) > 1:  # it takes two real answers to show what separates them
                group = group.model_copy(
                    update={"rubrics": sift(buffer, added, group.grades, self._settings.max_active)}
                )
            self._buffers |= changed_buffers([group])
            return group

    async def _propose(self, place: str, question: Question, answers: Sequence[str]) -> list[Rubric]:
        """Asks for new rubrics. A model that cannot read all the answers is shown fewer, each of them whole."""
        if len(different := distinct(answers)) < 2:
            return []
        prompt = contrast_prompt(question, different)
        try:
            proposed = await self._jobs.call(CONTRAST, place, Text(text=prompt))
        except Unanswerable as error:
            if len(different) == 2 or not is_too_long(error):
                raise
            return await self._propose(place, question, different[: (len(different) + 1) // 2])
        return novel(proposed.rubrics, question.rubrics)
