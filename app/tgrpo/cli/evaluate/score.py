"""`tgrpo eval score`"""

from typing import Annotated

import structlog
import typer

from tgrpo.api import deep_research as common
from tgrpo.api.batch import for_each
from tgrpo.api.policy import folder_name
from tgrpo.benchmarks.deep_research.files import authors_race_template, read_references, with_criteria
from tgrpo.benchmarks.deep_research.race import RaceResult, race_summary
from tgrpo.benchmarks.deep_research.scoring import race
from tgrpo.cli.options import Assignments, BaseModel, CheckpointFile, ConfigName
from tgrpo.errors import Stopped
from tgrpo.files import write_lines
from tgrpo.jobs.kinds import RACE
from tgrpo.queue.dispatcher import Jobs

log = structlog.get_logger()


def score(
    context: typer.Context,
    checkpoint: CheckpointFile = None,
    base_model: BaseModel = None,
    articles: common.Articles = None,
    clean: Annotated[
        bool, typer.Option("--clean", help="Have the judge strip citations from each report first.")
    ] = False,
    limit: common.Limit = None,
    judge_concurrency: common.AtOnce = 32,
    bench_dir: common.BenchFolder = common.BENCH,
    output_dir: common.OutputFolder = common.OUTPUT,
    seed: common.Seed = None,
    run_name: common.TrackerName = None,
    swanlab_mode: common.TrackerMode = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Score reports with RACE. A blank report scores 0; a failed judgement is reported as missing."""
    evaluation = common.evaluation_of(context.params)
    articles_by_id = {task.id: article for task, article in evaluation.reports()}
    tasks = with_criteria(bench_dir, [task for task in evaluation.tasks if task.id in articles_by_id])
    references = read_references(bench_dir, tasks)
    templates = {language: authors_race_template(bench_dir, language) for language in ("en", "zh")}
    judge = evaluation.subject.config.evaluator.model
    folder = evaluation.folder / "race" / (folder_name(judge) + "-cleaned" * clean)

    async def judged(jobs: Jobs, number: int) -> RaceResult:
        task = tasks[number]
        return await race(
            jobs, task, articles_by_id[task.id], references[str(task.id)], templates[task.language], clean=clean
        )

    results = for_each(
        range(len(tasks)),
        judged,
        folder=folder,
        spec=evaluation.subject.spec,
        environment=evaluation.environment,
        kinds=[RACE],
        phase="scoring reports",
        at_once=judge_concurrency,
        save=lambda results: write_lines(folder / "race-results.jsonl", (result.line() for result in results)),
    )
    prompts = {language: "the authors'" if template else "built-in" for language, template in templates.items()}
    without = len(evaluation.tasks) - len(tasks)
    summary = {
        "judge": judge,
        "prompts": prompts,
        "cleaned": clean,
        **race_summary(results),
        "race/without_report": without,
    }
    evaluation.conclude(folder / "race-summary.json", summary)
    if failed := [result for result in results if result.status == "missing"]:
        if not any(result.status == "scored" for result in results):
            raise Stopped(f"No report could be judged. {failed[0].error}")
        log.warning(
            f"{len(failed)} tasks have no score. Run this again to retry them.",
            first=failed[0].id,
            cause=failed[0].error,
        )
