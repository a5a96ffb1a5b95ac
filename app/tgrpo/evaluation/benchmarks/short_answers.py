"""2Wiki and WebWalkerQA: the evaluator says whether a short answer is equivalent to a reference."""

import re
from pathlib import Path

from tgrpo.core.records import Entry, Question
from tgrpo.core.values import truth_from
from tgrpo.data.questions import require_references
from tgrpo.evaluation.base import Benchmark, Case, ReadQuestions, ScoreRow
from tgrpo.evaluation.prompts import JudgePrompt
from tgrpo.evaluation.sources import HubFile
from tgrpo.models.replies import Forms, read_reply
from tgrpo.rewards.methods.references import matches_exactly, word_f1
from tgrpo.runtime.jobs import Jobs

ANSWER_ALONE = "Make your final answer the exact answer alone: a name, a date, a number or a few words."
_VERDICT_LINE = re.compile(r"^[ \t*-]*+correct\**+:[\s*]*+(yes|no)\b(?! or ).*", re.IGNORECASE | re.MULTILINE)


def read_equivalence(reply: str, _: int = 0) -> bool:
    """Reads our JSON, or the official prompt's line "correct: yes"."""
    return read_reply(reply, Forms(["correct"], lambda found: truth_from(found["correct"]), line=_VERDICT_LINE))[0]


EQUIVALENCE = JudgePrompt(
    "equivalence",
    ("question", "correct_answer", "response"),
    "Say whether the response's final answer to the question is equivalent to the correct answer. Slashes separate "
    "correct answers, and any one of them will do. Wording, language and format do not matter. A response that "
    "offers several different answers, or none, is not correct.",
    '{"correct": true} or {"correct": false}',
    read_equivalence,
)


def with_references(path: Path, read: ReadQuestions) -> list[Case[None]]:
    return [Case(question, None) for question in require_references(read(path), path)]


def word_scores(question: Question, answer: str) -> ScoreRow:
    return {"exact_match": matches_exactly(answer, question.answers), "f1": word_f1(answer, question.answers)}


def texts_to_grade(question: Question, answer: str) -> tuple[str, str, str]:
    """Returns what the evaluator is shown: the question, its reference answers and the answer."""
    return question.query, " / ".join(question.answers), answer


async def is_equivalent(jobs: Jobs, case: Case[None], answer: str) -> float:
    texts = texts_to_grade(case.question, answer)
    return float(bool(answer) and await EQUIVALENCE.ask(jobs, case.templates, *texts))


async def _score(jobs: Jobs, case: Case[None], entry: Entry) -> ScoreRow:
    return {"accuracy": await is_equivalent(jobs, case, entry.answer)} | word_scores(case.question, entry.answer)


def _published_at(repository: str, data: Path) -> Benchmark[None]:
    return Benchmark(
        load=with_references,
        score=_score,
        metrics=("accuracy", "exact_match", "f1"),
        data=data,
        published=(HubFile(repository, data),),
        prompts=(EQUIVALENCE,),
        request=ANSWER_ALONE,
    )


TWO_WIKI = _published_at("akariasai/2wiki_rand1k", Path("datasets/2wiki/test.parquet"))
WEBWALKER = _published_at("rl-research/webwalker_test", Path("datasets/webwalkerqa/test.parquet"))
