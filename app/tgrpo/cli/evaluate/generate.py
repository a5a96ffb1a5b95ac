"""`tgrpo eval generate`"""

from pathlib import Path
from typing import Any

import typer

from tgrpo.api import deep_research as common
from tgrpo.api.batch import for_each
from tgrpo.benchmarks.deep_research.files import read_tasks
from tgrpo.benchmarks.deep_research.race import BenchTask
from tgrpo.benchmarks.results import claim_for
from tgrpo.cli.options import Assignments, BaseModel, CheckpointFile, ConfigName
from tgrpo.errors import InputError
from tgrpo.files import read_rows, write_lines
from tgrpo.jobs.answering import answer
from tgrpo.jobs.kinds import ROLLOUT
from tgrpo.queue.dispatcher import Jobs
from tgrpo.records import Question, Rollout
from tgrpo.runs.metrics import rollout_metrics


def _earlier_rows(file: Path) -> dict[str, dict[str, Any]]:
    """So that a smaller --limit drops none."""
    try:
        return {str(row.get("id")): row for _, row in read_rows(file)}
    except InputError:  # absent or damaged: the journal has them all
        return {}


def generate(
    context: typer.Context,
    checkpoint: CheckpointFile = None,
    base_model: BaseModel = None,
    limit: common.Limit = None,
    batch_size: common.AtOnce = 100,
    bench_dir: common.BenchFolder = common.BENCH,
    output_dir: common.OutputFolder = common.OUTPUT,
    seed: common.Seed = None,
    run_name: common.TrackerName = None,
    swanlab_mode: common.TrackerMode = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Write a report for each Deep Research Bench task. A rerun pays only for what is missing."""
    evaluation = common.evaluation_of(context.params)
    subject, scope, file = evaluation.subject, evaluation.subject.scope(), evaluation.articles_file
    order = [str(task.id) for task in read_tasks(bench_dir)]

    async def write(jobs: Jobs, task: BenchTask) -> tuple[BenchTask, Rollout]:
        return task, await answer(jobs, scope, Question(id=str(task.id), query=task.prompt), subject.weights)

    def save(written: list[tuple[BenchTask, Rollout]]) -> None:
        claim_for(subject.settings(), evaluation.folder)
        rows = _earlier_rows(file)
        for task, rollout in written:
            rows[str(task.id)] = task.model_dump(include={"id", "prompt", "language"}) | {
                "article": rollout.entry.answer
            }
        write_lines(file, (rows[name] for name in order if name in rows))

    written = for_each(
        evaluation.tasks,
        write,
        folder=evaluation.folder,
        spec=subject.spec,
        environment=evaluation.environment,
        kinds=[ROLLOUT],
        phase="writing reports",
        at_once=batch_size,
        save=save,
    )
    rollouts = [rollout for _, rollout in written]
    counts = {"generation/questions": len(rollouts), "generation/blank": sum(not r.entry.answer for r in rollouts)}
    names = {"base_model": subject.config.policy.base_model, "weights": subject.weights_name}
    names |= {"checkpoint": str(checkpoint)} if checkpoint else {}
    evaluation.conclude(evaluation.folder / "generation-summary.json", names | counts | rollout_metrics(rollouts))
