"""`tgrpo train`"""

from pathlib import Path
from typing import Annotated

import typer

from tgrpo.api.train import open_run, plan_training, train_on, work_on
from tgrpo.cli.dry_run import show_plan
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import Assignments, ConfigName
from tgrpo.settings.config import FLAGS


def train(
    context: typer.Context,
    config: ConfigName = None,
    assignments: Assignments = None,
    run_name: Annotated[str | None, typer.Option(help="The run's name.", show_default="the config's name")] = None,
    data: Annotated[str | None, typer.Option(help="Questions: JSONL, JSON or Parquet.")] = None,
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
        bool, typer.Option("--dry-run", help="Show the settings and a forecast; pay for nothing.")
    ] = False,
) -> None:
    """Train with Tournament-GRPO. The same command again continues the run."""
    flags = {flag: context.params[flag] for flag in FLAGS}
    plan = plan_training(start(), config, assignments, flags, resume, dry_run=dry_run)
    if dry_run:
        return show_plan(plan)
    with open_run(plan) as run:
        return work_on(plan, run, lambda jobs: train_on(jobs, run, plan.inputs))
