"""`tgrpo doctor`"""

from typing import Annotated

import typer

from tgrpo.cli.console import say
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import Assignments, ConfigName

_STYLES = {"FAIL": "red", "WARN": "yellow"}


def doctor(
    config: ConfigName = None,
    assignments: Assignments = None,
    base_model: Annotated[str | None, typer.Option(help="The model to train.")] = None,
    data: Annotated[str | None, typer.Option(help="Questions: JSONL, JSON or Parquet.")] = None,
) -> None:
    """Make one small real call to each service that a config uses, and say what to fix."""
    from tgrpo.api.doctor import diagnose
    from tgrpo.api.session import KEYLESS_HINT

    results = run_async(diagnose(start(config, assignments, base_model=base_model, data=data)))
    for result in results:
        say(f"{result.label:5}{result.part:9}{result.detail}", _STYLES.get(result.label, ""))
    if any(" is not set" in result.detail for result in results):
        say(KEYLESS_HINT)
    if any(result.label == "FAIL" for result in results):
        raise typer.Exit(2)
