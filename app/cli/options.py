"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigName = Annotated[
    str | None,
    typer.Option("--config", metavar="NAME_OR_FILE", help="A shipped config or a TOML file.", show_default="recipe"),
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one setting. May be repeated.")
]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's name or folder.")]
RunsFolder = Annotated[Path, typer.Option("--output-dir", help="Where runs are looked for by name.")]
CheckpointFile = Annotated[Path | None, typer.Option(help="A checkpoint file, or a run's folder for its latest.")]
BaseModel = Annotated[str | None, typer.Option(help="The model, when there is no checkpoint.")]
