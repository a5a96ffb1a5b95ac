"""`tgrpo report`"""

from pathlib import Path
from typing import Annotated

import typer

from tgrpo.cli.console import output, plain
from tgrpo.cli.options import RunName, RunsFolder
from tgrpo.runs.folder import find_run


def report(
    run: RunName,
    step: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Include this step's groups for certain. May be repeated.")
    ] = None,
    output_dir: RunsFolder = Path("outputs"),
) -> None:
    """Write report.html in a run's folder, also while it is running."""
    from tgrpo.report.page import write_report

    output.print(plain(str(write_report(find_run(run, output_dir), step or []))), soft_wrap=True)
