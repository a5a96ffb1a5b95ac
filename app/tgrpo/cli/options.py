"""Options that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

ConfigName = Annotated[
    str | None,
    typer.Option("--config", metavar="NAME_OR_FILE", help="A shipped config or a TOML file."),
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one setting. May be repeated.")
]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's name or folder.")]
RunsFolder = Annotated[Path, typer.Option("--output-dir", help="Where runs are looked for by name.")]
CheckpointFile = Annotated[
    Path | None, typer.Option(help="A checkpoint file, an export, or a run's name or folder for its latest.")
]
AgentFunction = Annotated[
    str | None, typer.Option("--agent", metavar="FILE.py:NAME", help="Your own agent, as a Python function.")
]
AgentCommand = Annotated[str | None, typer.Option(metavar="COMMAND", help="Your own agent, as a program.")]
BaseModel = Annotated[str | None, typer.Option(help="The model, when there is no checkpoint.")]
JudgeName = Annotated[
    str, typer.Option("--judge", metavar="BACKEND:MODEL", help="The judge.", show_default="the config's")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show a forecast, and pay for nothing.")]
JsonOutput = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def command_group(*commands: Callable[..., None], **options: Any) -> typer.Typer:
    """Each command is listed with its whole first sentence, which would otherwise be cut off."""
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, **options)
    for command in commands:
        group.command(short_help=re.split(r"(?<=[.?]) ", str(command.__doc__))[0])(command)
    return group
