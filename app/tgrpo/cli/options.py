"""Options that several commands share."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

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
Steps = Annotated[str | None, typer.Option(metavar="N,N-N...", help="Only these steps of a run.", show_default="all")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show a forecast, and pay for nothing.")]
JsonOutput = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def command_group(sections: Mapping[str, Sequence[Callable[..., None] | typer.Typer]], **options: Any) -> typer.Typer:
    """Returns commands whose help lists them under headings, each with its whole first sentence."""

    def name_of(command: Callable[..., None] | typer.Typer) -> str:
        return str(command.info.name) if isinstance(command, typer.Typer) else command.__name__

    class Group(TyperGroup):
        def format_commands(self, ctx: Any, formatter: Any) -> None:
            width = max(map(len, self.commands))
            for heading, commands in sections.items():
                helps = ((name, str(self.commands[name].help)) for name in map(name_of, commands))
                with formatter.section(heading):
                    formatter.write_dl([(name.ljust(width), re.split(r"(?<=[.?]) ", text)[0]) for name, text in helps])

    group = typer.Typer(cls=Group, no_args_is_help=True, rich_markup_mode=None, **options)
    for command in chain.from_iterable(sections.values()):
        if isinstance(command, typer.Typer):
            group.add_typer(command, name=name_of(command))
        else:
            group.command()(command)
    return group
