"""`tgrpo init`"""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from tgrpo.cli.console import output, say
from tgrpo.cli.display import ProgressDisplay, cost_line, spend_table
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import AgentCommand, AgentFunction


def init(
    documents: Annotated[Path | None, typer.Argument(help="A folder of documents for the agent to search.")] = None,
    agent: AgentFunction = None,
    agent_command: AgentCommand = None,
    data: Annotated[
        Path | None, typer.Option(help="Your questions. A fifth are held out.", show_default="a teacher writes some")
    ] = None,
    name: Annotated[str, typer.Option(help="Of the config and the run.")] = "agent",
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="The documents'.", show_default="guessed")
    ] = None,
    backend: Annotated[
        Literal["local", "trio", "tinker"] | None, typer.Option(help="Where to train.", show_default="what is at hand")
    ] = None,
    base_model: Annotated[str, typer.Option(help="The model to train.", show_default="one that fits")] = "",
    judge: Annotated[
        str,
        typer.Option(metavar="BACKEND:MODEL", help="The chat model that judges and teaches.", show_default="by key"),
    ] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the config and the cost; write nothing.")] = False,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="data.columns.* or data.sheet, for --data.")
    ] = None,
) -> None:
    """Start a project in this folder, for your documents or your agent. It pays for nothing, and overwrites nothing."""
    from tgrpo.api.init import Wishes, plan_project

    wishes = Wishes(name, documents, data, agent, agent_command, language, backend or "", base_model, judge)
    new = plan_project(start(None, assignments), wishes)
    spend, cost, currency = new.forecast()
    if dry_run:
        say(new.project.files()[new.project.config])
        say("Training takes roughly:")
        output.print(spend_table(spend))
        say(cost_line(cost, currency))
    else:
        with closing(ProgressDisplay()) as display:
            for line in new.write(display.show):
                say(line)
    say(f"\n{new.about}" + ("" if cost is None or dry_run else f" Training costs roughly {cost:,.2f} {currency}."))
    if new.project.fit.is_tiny:
        say("So small a model shows the way, and makes no strong agent. A GPU or a hosted trainer takes a larger one.")
    if not new.can_be_scored:
        say("The questions have no rubrics or answers to score by, so training ends with a win rate against the start.")
    if unset := new.project.fit.unset:
        say(f"It needs {' and '.join(unset)}, in your shell or in .env.", "yellow")
    if not dry_run:
        say("\nNext, run:", "bold")
        for command in new.next_commands():
            say(f"  {command}")
