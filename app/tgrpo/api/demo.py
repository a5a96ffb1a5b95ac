"""The demo: real training with no keys, and its answers to held-out questions before and after."""

from typing import Any

from tgrpo.agents.answering import held_out_answers
from tgrpo.api.train import Plan, run_training
from tgrpo.core.files import json_document
from tgrpo.core.ownership import write_output
from tgrpo.runtime.jobs import Jobs
from tgrpo.training.demo.measure import LABELS, measure
from tgrpo.training.demo.world import make_world
from tgrpo.training.run import Run


async def run_demo(plan: Plan) -> dict[str, Any]:
    """Trains, and returns what it writes to held-out.json."""
    asks, results = make_world(facts=len(plan.inputs.questions[0].rubrics) or 1).held_out, dict[str, Any]()
    questions = [ask.question for ask in asks]

    async def answer_held_out(jobs: Jobs, run: Run) -> None:
        before, after = [await held_out_answers(jobs, questions, commit.weights) for commit in (run.first, run.last)]
        results.update(
            questions=len(asks),
            steps=run.last.step,
            labels=LABELS,
            before=measure(asks, before),
            after=measure(asks, after),
            examples=[
                {"question": question.query, "before": old.entry.answer, "after": new.entry.answer}
                for question, old, new in list(zip(questions, before, after, strict=True))[:3]
            ],
        )
        write_output(run.folder.path / "held-out.json", json_document(results))

    await run_training(plan, answer_held_out)
    return results
