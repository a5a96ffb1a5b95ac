"""`tgrpo eval fact`"""

import typer

from tgrpo.api import deep_research as common
from tgrpo.api.batch import for_each
from tgrpo.api.policy import folder_name
from tgrpo.benchmarks.deep_research.fact import fact_summary
from tgrpo.benchmarks.deep_research.scoring import check_facts
from tgrpo.cli.options import Assignments, BaseModel, CheckpointFile, ConfigName
from tgrpo.errors import Stopped
from tgrpo.files import write_lines
from tgrpo.jobs.kinds import CHECK_SUPPORT, READ_PAGE


def fact(
    context: typer.Context,
    checkpoint: CheckpointFile = None,
    base_model: BaseModel = None,
    articles: common.Articles = None,
    limit: common.Limit = None,
    judge_concurrency: common.AtOnce = 16,
    bench_dir: common.BenchFolder = common.BENCH,
    output_dir: common.OutputFolder = common.OUTPUT,
    seed: common.Seed = None,
    run_name: common.TrackerName = None,
    swanlab_mode: common.TrackerMode = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Check with FACT whether the pages that reports cite support them."""
    evaluation = common.evaluation_of(context.params)
    judge = evaluation.subject.config.evaluator.model
    folder = evaluation.folder / "fact" / folder_name(judge)
    results = for_each(
        evaluation.reports(),
        lambda jobs, report: check_facts(jobs, *report),
        folder=folder,
        spec=evaluation.subject.spec,
        environment=evaluation.environment,
        kinds=[CHECK_SUPPORT, READ_PAGE],
        phase="checking citations",
        at_once=judge_concurrency,
        save=lambda results: write_lines(folder / "fact-results.jsonl", (result.model_dump() for result in results)),
    )
    evaluation.conclude(folder / "fact-summary.json", {"judge": judge} | fact_summary(results))
    failed = [result for result in results if result.status == "missing"]
    if failed and not any(result.status == "checked" for result in results):
        raise Stopped(f"No report could be checked. {failed[0].error}")
