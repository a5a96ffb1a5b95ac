"""The runner behind every evaluation: get each question's answer, score it, and keep the rows in a file.

- A stored row that still holds is neither answered nor scored again.
- A question whose answering or scoring fails gets a row with the status "missing" and no score. A rerun retries it.
- Rows are saved as the work goes, and however it ends.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tgrpo.core.concurrency import together
from tgrpo.core.errors import JOB_FAILED
from tgrpo.core.records import Entry, Message, Question
from tgrpo.evaluation.base import Benchmark, Case, ScoreRow
from tgrpo.evaluation.results import ResultsFile
from tgrpo.evaluation.summary import spend_in_row
from tgrpo.runtime.jobs import Jobs, noting_jobs


@dataclass(frozen=True)
class Plan:
    """What to ask, who answers, and where the rows go."""

    benchmark: Benchmark[Any]
    cases: Sequence[Case[Any]]
    answer: Callable[[Jobs, Question], Awaitable[Entry | None]]  # gives None if there is no answer to score
    results: ResultsFile
    answers_are_given: bool = False  # they were made elsewhere, so nothing is known of their format
    asks_afresh: bool = False  # no stored row is used, as when the agent's tools return live data
    at_once: int = 64
    as_stored: Callable[[ScoreRow], ScoreRow | None] = lambda row: row  # its line in the file, if it gets one


class Runner:
    """One pass through a plan."""

    def __init__(self, plan: Plan) -> None:
        self._plan, finished = plan, set() if plan.asks_afresh else plan.results.finished()
        self._left = [case for case in plan.cases if case.question.id not in finished]
        self._next_save = time.monotonic() + 1
        self.new_rows: list[ScoreRow] = []
        self.rows: list[ScoreRow] = []  # all in the file at the last save, with those of earlier commands

    def progress(self) -> tuple[int, int]:
        return len(self.new_rows), len(self._left)

    async def run(self, jobs: Jobs) -> None:
        await together((self._add_row(jobs, case) for case in self._left), self._plan.at_once)
        self.save()
        if score_together := self._plan.benchmark.score_together:
            self.new_rows += await score_together(self._plan.cases, self.rows)

    def save(self) -> None:
        started = time.monotonic()
        if self.new_rows or not self._left:
            self.rows = self._plan.results.save(filter(None, map(self._plan.as_stored, self.new_rows)))
        self._next_save = started + max(1, 20 * (time.monotonic() - started))  # a large file is rewritten less often

    async def _add_row(self, jobs: Jobs, case: Case[Any]) -> None:
        with noting_jobs() as keys:
            row = await self._row(jobs, case)
        self.new_rows.append(row | spend_in_row(jobs.journal.spend_of(keys), jobs.config.prices))
        if time.monotonic() > self._next_save:
            self.save()
        await asyncio.sleep(0)  # a long stretch of journalled results must not starve the heartbeat

    async def _row(self, jobs: Jobs, case: Case[Any]) -> ScoreRow:
        plan, question = self._plan, case.question
        row = question.model_dump(include={"id", "query", "rubrics"}, exclude_defaults=True)
        row |= {"references": question.answers} if question.answers else {}
        try:
            if (entry := await plan.answer(jobs, _with_request(question, plan.benchmark.request))) is None:
                return row | {"status": "unscored"}
            row |= {"answer": entry.answer, "status": "scored" if entry.answer else "blank"}
            row |= {} if plan.answers_are_given else {"format": entry.format}
            if entry.trajectory:  # for a judge that compares two evaluations
                row["tool_calls"] = [use.model_dump(exclude_defaults=True) for use in entry.evidence]
            return row | await plan.benchmark.score(jobs, case, entry)
        except JOB_FAILED as error:
            return row | {"status": "missing", "error": str(error)}


def _with_request(question: Question, request: str) -> Question:
    """Returns the question as the agent gets it. A judge sees it without the request."""
    if not request:
        return question
    last = [Message(role="user", content=f"{message.content}\n\n{request}") for message in question.messages[-1:]]
    changes = {"query": f"{question.query}\n\n{request}", "messages": (*question.messages[:-1], *last)}
    return question.model_copy(update=changes)
