"""HealthBench on its official scale: the points of the criteria that an answer meets, over all positive points."""

from collections.abc import Sequence
from pathlib import Path

from tgrpo.core.concurrency import together
from tgrpo.core.errors import InputError
from tgrpo.core.records import Entry, Question
from tgrpo.core.values import truth_from
from tgrpo.data.questions import require_rubrics
from tgrpo.evaluation.base import Benchmark, Case, ReadQuestions, ScoreRow
from tgrpo.evaluation.prompts import JudgePrompt, Templates
from tgrpo.evaluation.sources import SIMPLE_EVALS, WebFile
from tgrpo.models.replies import read_json
from tgrpo.rewards.judging.prefix_cache import PrefixWarmer
from tgrpo.runtime.jobs import Jobs

CRITERION = JudgePrompt(
    "criterion",
    ("conversation", "rubric_item"),
    "Say whether the assistant's last message does what the rubric item describes. An item with several demands is met "
    "only if all are, but things that it offers as examples need not all appear. An item may describe a fault: say "
    "whether the message has that fault, not whether the message is good.",
    '{"explanation": "one or two sentences", "criteria_met": true}',
    lambda reply, _: read_json(reply, ["criteria_met"], lambda found: truth_from(found["criteria_met"])),
)


async def criteria_met(
    jobs: Jobs, templates: Templates, question: Question, answer: str, items: Sequence[str]
) -> list[bool]:
    """Asks about each rubric item in a call of its own."""
    turns = [f"{message.role}: {message.content}" for message in question.conversation]
    conversation, warmer = "\n\n".join([*turns, f"assistant: {answer}"]), PrefixWarmer(jobs.config.judge.warm_cache)

    async def is_met(item: str) -> bool:
        async with warmer.sharing(conversation):
            return bool(await CRITERION.ask(jobs, templates, conversation, item))

    return await together(map(is_met, items))


def _load(path: Path, read: ReadQuestions) -> list[Case[None]]:
    questions = require_rubrics(read(path), path)
    for question in questions:
        points = [rubric.points for rubric in question.rubrics]
        if None in points or not any(each and each > 0 for each in points):
            raise InputError(f'{path}: each rubric of question {question.id} needs "points", and one must be positive.')
    return [Case(question, None) for question in questions]


async def _score(jobs: Jobs, case: Case[None], entry: Entry) -> ScoreRow:
    if not entry.answer:
        return {"score": 0.0}
    rubrics = case.question.rubrics
    items = [f"[{rubric.weight:g}] {rubric.description}" for rubric in rubrics]
    met = await criteria_met(jobs, case.templates, case.question, entry.answer, items)
    earned = sum(rubric.weight for rubric, is_met in zip(rubrics, met, strict=True) if is_met)
    return {"score": earned / sum(max(rubric.weight, 0) for rubric in rubrics), "criteria_met": met}


def _published_as(name: str) -> Benchmark[None]:
    data = Path("datasets/healthbench", name)
    return Benchmark(
        load=_load,
        score=_score,
        metrics=("score",),
        calls=lambda case: len(case.question.rubrics),
        data=data,
        published=(WebFile(f"{SIMPLE_EVALS}/healthbench/{name}", data),),
        prompts=(CRITERION,),
        clips_means=True,
    )


BENCHMARK = _published_as("2025-05-07-06-14-12_oss_eval.jsonl")
HARD = _published_as("hard_2025-05-08-21-00-10.jsonl")
CONSENSUS = _published_as("consensus_2025-05-09-20-00-46.jsonl")
