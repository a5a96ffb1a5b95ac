"""`tgrpo eval run`"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tgrpo.cli.console import output, say
from tgrpo.cli.display import cost_line, spend_table, table
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import (
    AgentCommand,
    AgentFunction,
    Assignments,
    BaseModel,
    ConfigName,
    DryRun,
    JsonOutput,
)

if TYPE_CHECKING:
    from tgrpo.api.evaluate import Evaluation, EvaluationForecast


def run(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME_OR_FILE...",
            help="Files of your own questions, or benchmarks: simpleqa, 2wiki, webwalkerqa, researchqa, scholarqa, "
            "genetic-diseases, healthbench, race, and dr-tulu for all those eight; also healthbench-hard, "
            "healthbench-consensus, fact, grounded and rubrics.",
        ),
    ],
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(help="A checkpoint file, an export, or a run's name or folder for its latest. May be repeated."),
    ] = None,
    steps: Annotated[
        str | None, typer.Option(metavar="all|N,N...", help="Take these kept steps of each run. Its start is one.")
    ] = None,
    before_training: Annotated[
        bool, typer.Option("--before-training", help="Take the weights that the checkpoint's run started from.")
    ] = False,
    base_model: BaseModel = None,
    agent: AgentFunction = None,
    agent_command: AgentCommand = None,
    answers: Annotated[
        Path | None, typer.Option(help="Score answers made elsewhere: rows with an id or a question, and an answer.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The benchmark's file.", show_default="downloaded")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first N questions of each.")] = None,
    llm_judge: Annotated[
        bool,
        typer.Option(
            "--llm-judge", help="For your own file or grounded: have the evaluator compare with the references too."
        ),
    ] = False,
    server_model: Annotated[
        str, typer.Option(help="For grounded: evaluate this model at an OpenAI-compatible server.")
    ] = "",
    server: Annotated[str, typer.Option(metavar="URL", help="That server.", show_default="TGRPO_SERVER_URL")] = "",
    bertscore: Annotated[
        str, typer.Option(metavar="MODEL", help="For grounded: add BERTScore, such as with bert-base-uncased.")
    ] = "",
    prompt: Annotated[
        list[Path] | None, typer.Option(help="A text or Python file with an official prompt. May be repeated.")
    ] = None,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Also ask the questions that the checkpoint was trained on.")
    ] = False,
    dry_run: DryRun = False,
    as_json: JsonOutput = False,
    output_dir: Annotated[
        str | None, typer.Option(help="Results go in evaluations/ under this.", show_default="outputs")
    ] = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Answer and score benchmarks, or your own questions. A rerun pays only for what is missing."""
    from tgrpo.api.evaluate import forecast_of, run_evaluations
    from tgrpo.session.benchmark_run import EvaluationOptions
    from tgrpo.session.evaluation_plan import plan_series

    assignments = [*(assignments or []), *["validation.include_trained=true"] * include_trained]
    invocation = start(
        config, assignments, base_model=base_model, output_dir=output_dir, agent=agent, agent_command=agent_command
    )
    options = EvaluationOptions(
        None, before_training, answers, data, limit, llm_judge, prompt or (), server, server_model, bertscore
    )
    plans = plan_series(invocation, names, options, checkpoint or [], steps, dry_run=dry_run)
    if dry_run:
        is_a_series = len({plan.name for plan in plans}) < len(plans)
        labels = (plan.name + f", {plan.facts['answered_by']}" * is_a_series for plan in plans)
        show_forecasts([forecast_of(label, [plan]) for label, plan in zip(labels, plans, strict=True)])
        return
    evaluations = run_async(run_evaluations(plans))
    if as_json:
        print(json.dumps([{"folder": str(each.folder)} | each.summary for each in evaluations], indent=2))
    else:
        _show(evaluations)


def show_forecasts(forecasts: Sequence["EvaluationForecast"]) -> None:
    for forecast in forecasts:
        say(f"{forecast.name}: {forecast.left:,} of {forecast.questions:,} questions are left to do.", "bold")
        output.print(spend_table(forecast.spend))
        say(cost_line(forecast.cost, forecast.currency))
        for warning in forecast.warnings:
            say(f"Warning: {warning}", "yellow")
        say()
    say("Tokens are rough figures, from the sizes of the recipe's published run.")


def show_figures(figures: Mapping[str, object]) -> None:
    rows = ((key, "-" if v is None else f"{v:.2f}" if isinstance(v, float) else v) for key, v in figures.items())
    output.print(table(("", ""), rows))


def _show_details(summary: Mapping[str, Any]) -> None:
    """Shows FACT's figures, and the grounded task's metrics for answerable and unanswerable questions apart."""
    if figures := {key: value for key, value in summary.items() if key.startswith("fact/")}:
        show_figures(figures)
    if "always_answer" in summary:
        sides = ("answerable", "unanswerable", "balanced", "all")
        rows = (
            (name, *(f"{row[side]:.3f}" if side in row else "-" for side in sides), row["questions"])
            for name, row in summary.items()
            if isinstance(row, dict) and "all" in row
        )
        output.print(table(("", *sides, "questions"), rows))
        say("The last two rows are path accuracies to beat.")


def _rows(evaluation: "Evaluation", *, is_one_of_a_series: bool) -> Iterator[Sequence[object]]:
    summary = evaluation.summary
    name, counts = summary["benchmark"], [summary[state] for state in ("blank", "failed", "unscored")]
    name += f", {summary['answered_by']}" * is_one_of_a_series
    for metric, found in summary["intervals"].items():
        interval = f"{found['low']:.3f} to {found['high']:.3f}"
        yield name, metric, f"{found['mean']:.3f}", interval, found["questions"], *counts
        name, counts = "", []
    if name:
        yield name, "none", "", "", 0, *counts


def _show(evaluations: Sequence["Evaluation"]) -> None:
    columns = ("", "Metric", "Mean", "95% interval", "Of", "Blank", "Failed", "Unscored")
    is_a_series = len({each.summary["benchmark"] for each in evaluations}) < len(evaluations)
    output.print(table(columns, (row for each in evaluations for row in _rows(each, is_one_of_a_series=is_a_series))))
    say()
    for evaluation in evaluations:
        _show_details(summary := evaluation.summary)
        say(f"{summary['benchmark']}, judged by {summary['judge'] or 'no model'}: {evaluation.folder}")
        if (spend := summary["spend"])["cost_per_question"] is not None:
            cached = f" With {spend['cache_hits']:,} cache hits, {spend['cost']:,.4f} was billed." * bool(
                spend["cache_hits"]
            )
            each = f"{spend['cost_per_question']:,.4f} a question"
            say(f"Its priced services cost {spend['cost_without_cache']:,.4f} {spend['currency']}, or {each}.{cached}")
        if summary["left_out_as_trained"]:
            say(f"{summary['left_out_as_trained']:,} more questions were trained on, and are left out.")
        if 2 * summary["blank"] > summary["questions"]:
            say("Most answers are blank, and score 0. `tgrpo ask` shows what the model writes.", "yellow")
    if any(str(each.summary["judge"]).startswith("local:") for each in evaluations):
        say(
            "The local judge finds what is relevant to a rubric, not what is true. A wrong answer can score 1.",
            "yellow",
        )
    if any("built-in" in each.summary["prompts"].values() for each in evaluations):
        say("The judge's prompts are our own, so these scores are not a leaderboard's. --prompt takes official ones.")
