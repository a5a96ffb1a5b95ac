"""`tgrpo eval`, with the recipe's two steps and the choice of a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tgrpo.cli.compare import compare
from tgrpo.cli.console import output, say
from tgrpo.cli.display import show_study, table
from tgrpo.cli.eval_run import run, show_figures, show_forecasts
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import (
    AgentCommand,
    AgentFunction,
    Assignments,
    BaseModel,
    CheckpointFile,
    ConfigName,
    DryRun,
    command_group,
)
from tgrpo.core.errors import Stopped

if TYPE_CHECKING:
    from tgrpo.api.deep_research import DeepResearchSteps, Summary

_BENCH, _OUTPUT, _HEALTHBENCH = Path("datasets/deep_research_bench"), Path("outputs/drb"), Path("datasets/healthbench")
Limit = Annotated[int | None, typer.Option(min=1, help="Only the first N tasks.")]
BenchFolder = Annotated[Path, typer.Option(help="The benchmark's files.")]
ResultsFolder = Annotated[Path, typer.Option(help="Results go in a folder for each model and weights under this.")]
Articles = Annotated[Path | None, typer.Option(help="Any system's reports, as JSONL of {id, article}.")]
AtOnce = Annotated[int, typer.Option(min=1, help="Tasks at a time.")]
Seed = Annotated[int | None, typer.Option(help="Passed to the sampler. Evaluation is greedy.")]
TrackerName = Annotated[str | None, typer.Option("--run-name", help="The SwanLab run's name.")]
TrackerMode = Annotated[str | None, typer.Option("--swanlab-mode", help="online, offline, local or disabled.")]


def _steps(given: Mapping[str, Any]) -> "DeepResearchSteps":
    """Reads the parameters that the two Deep Research Bench commands share."""
    from tgrpo.api.deep_research import DeepResearchSteps

    flags = {
        name: given.get(name) for name in ("base_model", "seed", "swanlab_mode", "run_name", "agent", "agent_command")
    }
    checkpoint, articles = (Path(given[name]) if given.get(name) else None for name in ("checkpoint", "articles"))
    invocation = start(given["config"], given["assignments"], **flags)
    return DeepResearchSteps(
        invocation, checkpoint, Path(given["bench_dir"]), Path(given["output_dir"]), given["limit"], articles
    )


def _show(summary: "Summary") -> None:
    show_figures(summary.figures)
    say(f"Saved in {summary.file}")
    if summary.failure:
        raise Stopped(summary.failure)


def generate(
    context: typer.Context,
    checkpoint: CheckpointFile = None,
    base_model: BaseModel = None,
    limit: Limit = None,
    agent: AgentFunction = None,
    agent_command: AgentCommand = None,
    batch_size: AtOnce = 100,
    bench_dir: BenchFolder = _BENCH,
    output_dir: ResultsFolder = _OUTPUT,
    seed: Seed = None,
    run_name: TrackerName = None,
    swanlab_mode: TrackerMode = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Write a report for each Deep Research Bench task. A rerun pays only for what is missing."""
    _show(run_async(_steps(context.params).generate(batch_size)))


def score(
    context: typer.Context,
    checkpoint: CheckpointFile = None,
    base_model: BaseModel = None,
    articles: Articles = None,
    clean: Annotated[
        bool, typer.Option("--clean", help="Have the judge strip citations from each report first.")
    ] = False,
    limit: Limit = None,
    judge_concurrency: AtOnce = 32,
    bench_dir: BenchFolder = _BENCH,
    output_dir: ResultsFolder = _OUTPUT,
    seed: Seed = None,
    run_name: TrackerName = None,
    swanlab_mode: TrackerMode = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Score reports with RACE. A blank report scores 0; a failed judgement is reported as missing."""
    _show(run_async(_steps(context.params).score(judge_concurrency, clean=clean)))


def select(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="Runs' names or folders.")],
    judge: Annotated[
        list[str] | None, typer.Option(metavar="BACKEND:MODEL", help="May be repeated.", show_default="the first run's")
    ] = None,
    val: Annotated[Path, typer.Option(help="Questions on which a checkpoint is chosen.")] = _HEALTHBENCH / "val.jsonl",
    test: Annotated[Path, typer.Option(help="Questions on which only that one is tested.")] = _HEALTHBENCH
    / "test.jsonl",
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first N questions of each.")] = None,
    output_dir: Annotated[Path, typer.Option(help="Where results and charts go.")] = Path("outputs/healthbench-eval"),
    test_every_step: Annotated[
        bool, typer.Option("--test-every-step", help="Test every checkpoint, to draw the curve on the test set too.")
    ] = False,
    agent: AgentFunction = None,
    agent_command: AgentCommand = None,
    dry_run: DryRun = False,
    assignments: Assignments = None,
) -> None:
    """Grade each run's checkpoints against rubrics, choose one on validation, test it, and draw charts."""
    from tgrpo.api.selection import select_checkpoints, selection_forecasts
    from tgrpo.session.selection_plan import plan_selections

    invocation = start(None, assignments, agent=agent, agent_command=agent_command)
    plans = plan_selections(
        invocation, runs, judge or [], (val, test), limit, output_dir, tests_every_step=test_every_step
    )
    if dry_run:
        show_forecasts(selection_forecasts(plans))
        return
    selected = run_async(select_checkpoints(plans, output_dir))
    selections, judges = selected.runs, list(selected.runs[0].test)
    rows = (
        (
            chosen.run,
            chosen.chosen_step,
            *(f"{m.mean:.3f} ({m.low:.3f} to {m.high:.3f}) on {m.questions}" for m in chosen.test.values()),
            ", ".join(f"{m.mean:.3f}" for m in chosen.test_at_start.values()),
        )
        for chosen in selections
    )
    output.print(table(("Test scores, with 95% intervals", "Step", *judges, "Before training"), rows))
    if selections[1:]:
        show_study(output, selected.study, selected.study.qualities[: len(judges)])
    for chosen in selections:
        if (tested := next(iter(chosen.test.values()))).blank:
            cause = "`tgrpo doctor` shows what the model writes."
            say(f"{chosen.run}: {tested.blank} of {tested.questions} answers are blank, and score 0. {cause}", "yellow")
    say(f"`tgrpo eval compare` takes the runs' folders in {output_dir}.")
    say(f"Charts: {', '.join(map(str, selected.charts))}")


commands = command_group(
    {"Commands": (run, compare, select), "The published recipe's": (generate, score)},
    name="eval",
    help="Score checkpoints on your questions or on benchmarks, and compare them.",
)
