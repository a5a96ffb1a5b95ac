"""`tgrpo ask`"""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from tgrpo.cli.console import print_lines, remark, say
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import AgentCommand, AgentFunction, Assignments, BaseModel, CheckpointFile, ConfigName
from tgrpo.core.errors import InputError


def ask(
    question: Annotated[str | None, typer.Argument(help="What to research, or a file of questions.")] = None,
    file: Annotated[Path | None, typer.Option(help="A file of questions, as for --data.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="For a file's answers: .jsonl, .csv, .tsv or .xlsx.", show_default="JSON lines")
    ] = None,
    checkpoint: CheckpointFile = None,
    base_model: BaseModel = None,
    agent: AgentFunction = None,
    agent_command: AgentCommand = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Have the base model or a checkpoint answer a question, with its searches shown, or a file of questions."""
    from tgrpo.api.ask import FAILED, ask_file, ask_question

    if file is None and question and _names_a_file(question):
        file, question = Path(question), None
    if (question is None) == (file is None) or (output and not file):
        raise InputError("Give either one question, or a file of them with --file and perhaps --output.")
    invocation = start(config, assignments, base_model=base_model, agent=agent, agent_command=agent_command)
    if file:
        rows = run_async(ask_file(invocation, file, checkpoint, output))
        if output:
            failed = sum(row["finish"] == FAILED for row in rows)
            remark(f"{output}: {len(rows) - failed:,} answers" + (f", and {failed:,} failed." if failed else "."))
        else:
            print_lines(rows)
        return

    def narrate(line: str) -> None:
        remark(line, "dim" if line.startswith(" ") else "cyan")

    answer = run_async(ask_question(invocation, str(question), checkpoint, narrate))
    if not answer.text:
        remark(f"The model gave no answer ({answer.finish}, {answer.format}). It ended with:", "yellow")
        remark(answer.error or answer.transcript[-500:])
        raise typer.Exit(3)
    say(answer.text)


def _names_a_file(text: str) -> bool:
    return bool(re.search(r"\.(jsonl?|parquet|[ct]sv|xlsx?|ods|txt)\Z", text, re.IGNORECASE)) and (
        " " not in text or os.path.isfile(text)  # noqa: PTH113 - it does not raise for a name that is too long
    )
