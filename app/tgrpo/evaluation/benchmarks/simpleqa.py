"""SimpleQA: each short answer is correct, incorrect or not attempted."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from tgrpo.core.records import Entry
from tgrpo.core.values import words_from
from tgrpo.evaluation.base import Benchmark, Case, ScoreRow
from tgrpo.evaluation.benchmarks.short_answers import ANSWER_ALONE, texts_to_grade, with_references, word_scores
from tgrpo.evaluation.prompts import JudgePrompt
from tgrpo.evaluation.sources import SIMPLE_EVALS, WebFile
from tgrpo.models.replies import Forms, read_reply
from tgrpo.runtime.jobs import Jobs

_GRADES = {"a": "correct", "b": "incorrect", "c": "not attempted"}
_DATA = Path("datasets/simpleqa/simple_qa_test_set.csv")


def _grade_from(written: object) -> str:
    """Returns the grade that a text names by its letter, its words or both."""
    words = words_from(written)
    for letter, grade in _GRADES.items():
        if words in (letter, grade, f"{letter} {grade}"):
            return grade
    raise ValueError("a grade that is not correct, incorrect or not attempted")


def read_grade(reply: str, _: int = 0) -> str:
    return read_reply(reply, Forms(["grade"], lambda found: _grade_from(found["grade"]), plain=_grade_from))[0]


GRADING = JudgePrompt(
    "simpleqa",
    ("question", "target", "predicted_answer"),
    'Grade the predicted answer against the target. It is "correct" if it gives all of the target that the question '
    "asks for and contradicts none of it; hedging, spelling and format do not matter, and a number must agree to the "
    'target\'s last significant figure. It is "incorrect" if any part contradicts the target, however hedged. It is '
    '"not attempted" if it neither gives the target nor contradicts it.',
    '{"grade": "correct"}',
    read_grade,
)


async def _score(jobs: Jobs, case: Case[None], entry: Entry) -> ScoreRow:
    texts = texts_to_grade(case.question, entry.answer)
    grade = await GRADING.ask(jobs, case.templates, *texts) if entry.answer else "not attempted"
    shares = {"accuracy": float(grade == "correct"), "attempted": float(grade != "not attempted")}
    return {"grade": grade} | shares | word_scores(case.question, entry.answer)


def _summarise(rows: Sequence[ScoreRow]) -> dict[str, float]:
    graded = [row for row in rows if "grade" in row]
    attempts = [row["accuracy"] for row in graded if row["attempted"]]
    if not graded:
        return {}
    accuracies = [statistics.fmean(row["accuracy"] for row in graded), statistics.fmean(attempts or [0])]
    return {"accuracy_when_attempted": accuracies[1], "f_score": statistics.harmonic_mean(accuracies)}


BENCHMARK = Benchmark(
    load=with_references,
    score=_score,
    metrics=("accuracy", "attempted", "exact_match", "f1"),
    summarise=_summarise,
    data=_DATA,
    published=(WebFile(f"{SIMPLE_EVALS}/{_DATA.name}", _DATA),),
    prompts=(GRADING,),
    request=ANSWER_ALONE,
)
