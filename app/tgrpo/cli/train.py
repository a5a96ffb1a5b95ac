"""`tgrpo train` and `tgrpo demo`"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tgrpo.cli.console import errors, output, remark, say
from tgrpo.cli.display import account_lines, cost_line, spend_table, table
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import AgentCommand, AgentFunction, Assignments, ConfigName
from tgrpo.core.errors import Stopped, TgrpoError
from tgrpo.core.text import duration, excerpt

if TYPE_CHECKING:
    from tgrpo.api.train import Forecast


def train(
    context: typer.Context,
    config: ConfigName = None,
    assignments: Assignments = None,
    run_name: Annotated[str | None, typer.Option(help="The run's name.", show_default="the config's name")] = None,
    data: Annotated[str | None, typer.Option(help="Questions: JSONL, JSON, Parquet, CSV, TSV or xlsx.")] = None,
    agent: AgentFunction = None,
    agent_command: AgentCommand = None,
    max_steps: Annotated[int | None, typer.Option(help="Steps in all, those already done included.")] = None,
    questions_per_batch: Annotated[int | None, typer.Option(help="Questions a step.")] = None,
    group_size: Annotated[int | None, typer.Option(help="Rollouts a question.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="AdamW's learning rate.")] = None,
    save_every: Annotated[int | None, typer.Option(help="Steps between kept checkpoints.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Start from a checkpoint-step-N.json.")] = None,
    base_model: Annotated[str | None, typer.Option(help="The model to train.")] = None,
    lora_rank: Annotated[int | None, typer.Option(help="The LoRA's rank.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the LoRA and the sampling.")] = None,
    output_dir: Annotated[str | None, typer.Option(help="The folder that holds runs.", show_default="outputs")] = None,
    swanlab_project: Annotated[str | None, typer.Option(help="The SwanLab project.")] = None,
    swanlab_mode: Annotated[str | None, typer.Option(help="online, offline, local or disabled.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what differs from the defaults, and the cost; pay for nothing.")
    ] = False,
    all_settings: Annotated[bool, typer.Option("--all-settings", help="A dry run that lists every setting.")] = False,
) -> None:
    """Train with Tournament-GRPO. The same command, or --run-name alone, continues the run."""
    from tgrpo.api.train import forecast, run_training
    from tgrpo.core.settings.config import FLAGS
    from tgrpo.session.training_plan import plan_training

    invocation = start(
        config, assignments, **{flag: context.params[flag] for flag in FLAGS}, agent=agent, agent_command=agent_command
    )
    plan = plan_training(invocation, resume, dry_run=dry_run or all_settings)
    if dry_run or all_settings:
        _show_forecast(forecast(plan), is_whole=all_settings)
    else:
        with _summarised(plan.folder):
            run_async(run_training(plan))


def demo(
    seed: Annotated[int | None, typer.Option(help="Seeds the LoRA and the sampling.", show_default="0")] = None,
    max_steps: Annotated[int | None, typer.Option(help="RL steps in all.")] = None,
    run_name: Annotated[str | None, typer.Option(help="The run's name.", show_default="demo, or demo-seed-N")] = None,
    output_dir: Annotated[str | None, typer.Option(help="The folder that holds runs.", show_default="outputs")] = None,
    config: Annotated[
        Literal["demo", "demo-two-facts", "demo-not-found", "demo-agent"], typer.Option(help="The task.")
    ] = "demo",
    assignments: Assignments = None,
) -> None:
    """Real training on this machine, with no keys, and a before/after table on held-out questions."""
    from tgrpo.api.report import report
    from tgrpo.api.train import run_demo
    from tgrpo.session.folders import command_to_view
    from tgrpo.session.training_plan import plan_training

    name = run_name or (f"{config}-seed-{seed}" if seed else None)
    plan = plan_training(
        start(config, assignments, seed=seed, max_steps=max_steps, run_name=name, output_dir=output_dir)
    )
    with _summarised(plan.folder):
        results = run_async(run_demo(plan))
    say(f"\n{results['questions']} questions about unseen towns, scored by word match without the judge", "bold")
    rows = (
        (label, f"{results['before'][key]:.2f}", f"{results['after'][key]:.2f}")
        for key, label in results["labels"].items()
    )
    output.print(table(("", "After the warm start", f"After {results['steps']} RL steps"), rows))
    for example in results["examples"]:
        say(f"\n{example['question']}")
        for moment in ("before", "after"):
            say(f"  {moment}: {example[moment] or '(no answer)'}")
    if not plan.inputs.config.judge.focus:
        say("The judge rewards coverage alone, so saying more is one way to win: see the unasked facts.")
    say(f"\nTo see every match and token, run: {command_to_view(plan.folder)}", "bold")
    say(f"Or open the report: {report([plan.folder.name], plan.folder.parent).page}")


@contextmanager
def _summarised(folder: Path) -> Iterator[None]:
    """Shows the run's steps, spend and checkpoints when its work ends, unless it was refused."""
    started = time.monotonic()
    try:
        yield
    except (KeyboardInterrupt, Stopped):
        _summarise(folder, started)
        raise
    _summarise(folder, started)


def _summarise(folder: Path, started: float) -> None:
    from tgrpo.api.runs import overview

    with suppress(TgrpoError):  # the journal may be what stopped the run
        if not (run := overview(folder.name, folder.parent)).spend:
            return
        took = duration(time.monotonic() - started)
        remark(f"\n{folder.name}: {run.steps_done} of {run.steps} steps done; this command took {took}.", "bold")
        errors.print(spend_table(run.spend))
        cost = "" if run.cost is None else cost_line(run.cost, run.currency + run.unpriced)
        latest = f"Latest checkpoint: {run.checkpoint}" if run.checkpoint else ""
        lines = (cost, *account_lines(run.accounts, run.currency), f"Metrics: {run.metrics_file}", latest, run.best)
        remark("\n".join(filter(None, lines)))


def _show_forecast(run: "Forecast", *, is_whole: bool) -> None:
    if not is_whole:
        say("# What differs from the defaults. --all-settings lists the rest.", "dim")
    for key, value in (run.settings if is_whole else run.changed).items():
        shown = json.dumps(value, ensure_ascii=False)
        say(f"# {key} is not set" if value is None else f"{key} = {shown if is_whole else excerpt(shown)}")
    say(f"\nRun folder: {run.folder} ({run.steps_done} steps done, {run.steps_left} to go)", "bold")
    say(f"Questions: {run.questions:,} ({run.too_long} more are too long and are left out)")
    say(f"System prompt: {run.prompt_source}")
    lists, matches = f"about {run.estimate.lists:,} lists", f"at most {run.estimate.matches:,} matches"
    say(f"To do: {run.estimate.rollouts:,} rollouts and {lists if run.estimate.lists else matches}")
    if run.estimate.spend:
        say("\nA rough forecast, at the sizes and speeds of the recipe's published run:")
        if run.is_partial:
            say("It leaves out the calls for citation checks, evolving rubrics and the KL penalty.")
        output.print(spend_table(run.estimate.spend))
        say(cost_line(run.cost, run.currency))
    else:
        say("Cost: none, but for any calls that write rubrics." if run.is_partial else "Cost: none.")
    if run.estimate.seconds is not None:
        say(f"Time: about {duration(run.estimate.seconds)}")
    for note in run.notes:
        say(note)
    for warning in run.warnings:
        say(f"Warning: {warning}", "yellow")
