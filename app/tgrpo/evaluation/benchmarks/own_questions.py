"""A user's own file as a benchmark. Each question is scored by what it has: reference answers, rubrics, or both."""

from collections.abc import Sequence
from pathlib import Path

from tgrpo.core.records import Entry, Question
from tgrpo.evaluation.base import Benchmark, Case, ScoreRow
from tgrpo.evaluation.benchmarks.short_answers import EQUIVALENCE, is_equivalent, word_scores
from tgrpo.rewards.jobs import GRADE
from tgrpo.rewards.judging.calls import grade_answer
from tgrpo.rewards.methods.pointwise import pointwise_reward
from tgrpo.runtime.jobs import Jobs


def own_benchmark(path: Path, questions: Sequence[Question], *, grades: bool, llm_judge: bool) -> Benchmark[None]:
    """With `grades`, the judge grades against rubrics. With `llm_judge`, the evaluator compares with references."""

    async def score(jobs: Jobs, case: Case[None], entry: Entry) -> ScoreRow:
        question = case.question
        row = word_scores(question, entry.answer) if question.answers else {}
        if question.answers and llm_judge:
            row["accuracy"] = await is_equivalent(jobs, case, entry.answer)
        if question.rubrics and grades:
            grade = await grade_answer(jobs, "grades", question, entry.answer)
            row["rubric_score"] = pointwise_reward(question.rubrics, grade)
        return row or {"status": "unscored"}

    has_references = any(question.answers for question in questions)
    wanted = {"accuracy": llm_judge, "exact_match": has_references, "rubric_score": grades, "f1": has_references}
    return Benchmark(
        load=lambda *_: [Case(question, None) for question in questions],
        score=score,
        metrics=tuple(name for name, is_scored in wanted.items() if is_scored),
        calls=lambda case: (llm_judge and bool(case.question.answers)) + (grades and bool(case.question.rubrics)),
        data=path,
        prompts=(EQUIVALENCE,) * llm_judge,
        other_kinds=(GRADE,) * grades,
    )
