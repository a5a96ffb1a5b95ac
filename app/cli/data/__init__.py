"""`tgrpo data`"""

import typer

from app.cli.data import fetch, grounded, index, rubrics

data = typer.Typer(help="Fetch or build data.", no_args_is_help=True)
for command in (fetch.prepare, index.index, fetch.healthbench, grounded.grounded, rubrics.rubrics):
    data.command()(command)
