"""Any questions with rubrics, graded by the run's judge on TournO's scale."""

from pathlib import Path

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


BENCHMARK = Benchmark(
    load=_load,
    score=_score,
    metrics=("score",),
    data=Path("datasets/healthbench/test.jsonl"),
    other_kinds=(GRADE,),
)
