"""The `tgrpo` command."""

import errno
import sys
import traceback
from typing import Annotated, NoReturn

import typer

from tgrpo.cli import ask, audit, clean, data, deploy, doctor, evaluate, init, rank, runs, search, train
from tgrpo.cli.console import OutputClosed, remark, set_up_streams
from tgrpo.cli.lifecycle import INTERRUPTED, explain, leave
from tgrpo.cli.options import command_group
from tgrpo.core.errors import TgrpoError, Unwritable
from tgrpo.core.version import __version__

cli = command_group(
    {
        "Start": (train.demo, init.init, doctor.doctor),
        "Train": (data.commands, search.search, train.train, deploy.worker),
        "Watch": (runs.view, runs.status, runs.runs, clean.clean),
        "Measure": (evaluate.commands, runs.report, audit.audit),
        "Use": (ask.ask, deploy.export, deploy.serve, rank.rank),
    },
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@cli.callback()
def _tgrpo(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Train research agents with Tournament-GRPO. Start with `tgrpo demo`, which needs no keys, or `tgrpo init`."""


def main() -> NoReturn:
    status = 0
    set_up_streams()
    try:
        cli(prog_name="tgrpo")
    except SystemExit as leaving:
        status = int(leaving.code or 0)
    except OutputClosed as error:
        status = error.exit_status
    except TgrpoError as error:
        status = explain(error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # met by a library
            leave(explain(Unwritable(f"The disk is full ({error.strerror}). Free some disk space.")))
        remark(traceback.format_exc())
        status = 1
    if status == INTERRUPTED and sys.argv[1:2] not in (["worker"], ["serve"], ["view"]):
        remark("Interrupted. All finished work is kept, and the same command continues it.")
    leave(status)
