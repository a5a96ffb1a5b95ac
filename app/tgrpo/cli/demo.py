"""`tgrpo demo`"""

from typing import Annotated

import typer

from tgrpo.api.train import open_run, plan_training, train_on, work_on
from tgrpo.cli.console import output, plain
from tgrpo.cli.display import table
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import Assignments
from tgrpo.demo.files import DEMO_CONFIG
from tgrpo.demo.measure import LABELS, measure
from tgrpo.demo.world import make_world
from tgrpo.files import json_document, write_atomically
from tgrpo.jobs.answering import held_out_answers
from tgrpo.queue.dispatcher import Jobs
from tgrpo.records import Rollout


def demo(
    seed: Annotated[int | None, typer.Option(help="Seeds the LoRA and the sampling.", show_default="0")] = None,
    max_steps: Annotated[int | None, typer.Option(help="RL steps in all.")] = None,
    run_name: Annotated[str | None, typer.Option(help="The run's name.", show_default="demo, or demo-seed-N")] = None,
    output_dir: Annotated[str | None, typer.Option(help="The folder that holds runs.", show_default="outputs")] = None,
    assignments: Assignments = None,
) -> None:
    """Real training on this machine, with no keys, and a before/after table on held-out questions."""
    from tgrpo.report.page import write_report

    name = run_name or (f"demo-seed-{seed}" if seed else None)
    flags = {"seed": seed, "max_steps": max_steps, "run_name": name, "output_dir": output_dir}
    plan = plan_training(start(), DEMO_CONFIG, assignments, flags)
    asks = make_world().held_out

    with open_run(plan) as run:

        async def work(jobs: Jobs) -> list[list[Rollout]]:
            await train_on(jobs, run, plan.inputs)
            questions = [ask.question for ask in asks]
            return [await held_out_answers(jobs, questions, commit.weights) for commit in (run.first, run.last)]

        answers = work_on(plan, run, work)
        before, after = (measure(asks, rollouts) for rollouts in answers)
        results = {"questions": len(asks), "steps": run.last.step, "labels": LABELS, "before": before, "after": after}
        write_atomically(run.folder.path / "held-out.json", json_document(results))

    output.print(plain(f"\n{len(asks)} questions about unseen towns, scored by word match without the judge", "bold"))
    rows = ((label, f"{before[key]:.2f}", f"{after[key]:.2f}") for key, label in LABELS.items())
    output.print(table(("", "After the warm start", f"After {run.last.step} RL steps"), rows))
    output.print(plain(f"\nFor example: {asks[0].question.query}"))
    for label, rollouts in zip(("before", "after"), answers, strict=True):
        output.print(plain(f"  {label}: {rollouts[0].entry.answer or '(no answer)'}"))
    output.print(plain("The judge rewards coverage alone, so saying more is one way to win: see the unasked facts."))
    output.print(plain(f"\nOpen the report: {write_report(plan.folder)}", "bold"))
