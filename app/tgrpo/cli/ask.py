"""`tgrpo ask`"""

from typing import Annotated

import typer

from tgrpo.cli.console import remark, say
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import Assignments, BaseModel, CheckpointFile, ConfigName


def ask(
    question: Annotated[str, typer.Argument(help="What to research.")],
    checkpoint: CheckpointFile = None,
    base_model: BaseModel = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """One report from the base model or a checkpoint. Its searches are shown as they happen."""
    from tgrpo.api.ask import ask_question

    def narrate(line: str) -> None:
        remark(line, "dim" if line.startswith(" ") else "cyan")

    answer = run_async(ask_question(start(config, assignments, base_model=base_model), question, checkpoint, narrate))
    if not answer.text:
        remark(f"The model gave no answer ({answer.finish}, {answer.format}). It ended with:", "yellow")
        remark(answer.transcript[-500:])
        raise typer.Exit(3)
    say(answer.text)
