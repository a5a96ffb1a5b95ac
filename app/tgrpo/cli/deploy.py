"""`tgrpo export`, `tgrpo serve` and `tgrpo worker`"""

import asyncio
from pathlib import Path
from typing import Annotated, Literal

import typer

from tgrpo.cli.console import say
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import Assignments, BaseModel, CheckpointFile, ConfigName


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's name or folder, or one checkpoint file.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    merge: Annotated[bool, typer.Option("--merge", help="Write the whole model, in place of the adapter.")] = False,
    with_index: Annotated[bool, typer.Option("--with-index", help="Copy the searched documents too.")] = False,
    assignments: Assignments = None,
) -> None:
    """Write a folder that works without the run: weights, prompt, tools and a card."""
    from tgrpo.api.export import export_agent

    for line in run_async(export_agent(start(None, assignments), run, output, merge=merge, with_index=with_index)):
        say(line)


def serve(
    checkpoint: CheckpointFile = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    api_key: Annotated[str, typer.Option(help="What clients must send.", show_default="TGRPO_SERVE_API_KEY")] = "",
    model_only: Annotated[
        bool, typer.Option("--model-only", help="Serve the model with native tool calls, for your own agent to call.")
    ] = False,
    rank: Annotated[
        bool, typer.Option("--rank", help="Serve tournaments to any trainer: POST /v1/rank takes a whole group.")
    ] = False,
    base_model: BaseModel = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Serve the agent or its model on OpenAI's API, or serve tournaments. SIGTERM lets requests in hand finish."""
    from tgrpo.api.serve import serve_agent
    from tgrpo.api.serve_ranking import serve_ranking

    if rank and (checkpoint or model_only or base_model):
        raise typer.BadParameter("--rank serves no model. For a run's judge, give --config RUN/config.toml.")
    invocation, drain = start(config, assignments, base_model=base_model), asyncio.Event()
    if rank:
        run_async(serve_ranking(invocation, host, port, api_key, drain), drain.set)
    else:
        run_async(serve_agent(invocation, checkpoint, host, port, api_key, drain, model_only=model_only), drain.set)


def worker(
    role: Annotated[Literal["rollout", "judge", "score", "trainer", "all"], typer.Argument(help="The queue to serve.")],
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Jobs at a time.", show_default="rollout 128, judge 32")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE.py:NAME", help="A function, or an agent's command, that jobs may run here. Repeat for more."
        ),
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve /metrics for Prometheus, and /health, on this port.")
    ] = None,
    metrics_host: Annotated[str | None, typer.Option(help="Their address.", show_default="127.0.0.1")] = None,
) -> None:
    """Serve jobs from the Redis at TGRPO_REDIS_URL. SIGTERM lets calls in flight finish first."""
    from tgrpo.core.log import log
    from tgrpo.session.workers import serve_jobs

    flags = {"tgrpo_metrics_port": metrics_port, "tgrpo_metrics_host": metrics_host}
    given = {name: value for name, value in flags.items() if value is not None}
    environment, drain = start().environment.model_copy(update=given), asyncio.Event()

    def on_terminate() -> None:
        log.info("draining: calls in flight will finish, and unfinished jobs will go back")
        drain.set()

    run_async(serve_jobs(environment, role, concurrency, drain, allow or ()), on_terminate)
