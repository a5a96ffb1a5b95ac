"""`tgrpo doctor`"""

from typing import Annotated

import typer

from tgrpo.cli.console import say
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import AgentCommand, AgentFunction, Assignments, ConfigName

_STYLES = {"FAIL": "red", "WARN": "yellow"}


def doctor(
    config: ConfigName = None,
    assignments: Assignments = None,
    base_model: Annotated[str | None, typer.Option(help="The model to train.")] = None,
    data: Annotated[str | None, typer.Option(help="Questions: JSONL, JSON, Parquet, CSV, TSV or xlsx.")] = None,
    agent: AgentFunction = None,
    agent_command: AgentCommand = None,
) -> None:
    """Try each service that a config uses, one match both ways round and one rollout, and say what to fix."""
    from tgrpo.api.doctor import Diagnosis, diagnose
    from tgrpo.session.workers import KEYLESS_HINT

    def show(result: Diagnosis) -> None:
        detail = result.detail.replace("\n", "\n" + " " * 18)
        say(f"{result.label:5}{result.part:13}{detail}", _STYLES.get(result.label, ""))

    invocation = start(config, assignments, base_model=base_model, data=data, agent=agent, agent_command=agent_command)
    results = run_async(diagnose(invocation, show))
    if any(" is not set" in result.detail for result in results):
        say(KEYLESS_HINT)
    if any(result.label == "FAIL" for result in results):
        raise typer.Exit(2)
