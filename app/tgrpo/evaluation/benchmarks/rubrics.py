"""Any questions with rubrics, graded by the run's judge on TournO's scale."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from tgrpo.core.intervals import bootstrap_error
from tgrpo.core.records import Entry
from tgrpo.data.questions import require_rubrics
from tgrpo.evaluation.base import Benchmark, Case, ReadQuestions, ScoreRow
from tgrpo.rewards.jobs import GRADE
from tgrpo.rewards.judging.calls import grade_answer
from tgrpo.rewards.methods.pointwise import pointwise_reward
from tgrpo.runtime.jobs import Jobs


def _load(path: Path, read: ReadQuestions) -> list[Case[None]]:
    return [Case(question, None) for question in require_rubrics(read(path), path)]


async def _score(jobs: Jobs, case: Case[None], entry: Entry) -> ScoreRow:
    grade = await grade_answer(jobs, "grades", case.question, entry.answer)
    return {"score": pointwise_reward(case.question.rubrics, grade)}


def _summarise(rows: Sequence[ScoreRow]) -> dict[str, float | None]:
    scores = [row["score"] for row in rows if row["status"] != "missing"]
    return {
        "rubrics/score": statistics.fmean(scores) if scores else None,
        "rubrics/error": bootstrap_error(scores) if scores else None,
        "rubrics/questions": len(scores),
        "rubrics/blank": sum(row["status"] == "blank" for row in rows),
        "rubrics/missing": len(rows) - len(scores),
    }


BENCHMARK = Benchmark(
    load=_load,
    score=_score,
    metrics=("score",),
    summarise=_summarise,
    data=Path("datasets/healthbench/test.jsonl"),
    other_kinds=(GRADE,),
)
