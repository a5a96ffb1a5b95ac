"""The terminal: standard output for results, and standard error for the log and the progress display."""

import io
import json
import logging
import os
import signal
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from rich.console import Console
from rich.text import Text

from tgrpo.core.errors import Stopped, TgrpoError
from tgrpo.core.scrubbing import scrub
from tgrpo.core.text import printable

errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
output = Console(markup=False, emoji=False, highlight=False, width=None if os.isatty(1) else 160)
_STYLES = {logging.WARNING: "yellow", logging.ERROR: "red"}


def plain(text: str, style: str = "") -> Text:
    """Returns text from anywhere in a form that is safe to show: no keys, no control codes, no markup."""
    return Text(printable(scrub(text)), style=style)


def say(text: str = "", style: str = "") -> None:
    """Prints a line of a command's result."""
    output.print(plain(text, style), soft_wrap=True)


def print_lines(rows: Iterable[object]) -> None:
    """Prints a command's result as JSON lines."""
    from tgrpo.core.files import json_line

    sys.stdout.buffer.writelines(map(json_line, rows))
    sys.stdout.buffer.flush()


def remark(text: str, style: str = "") -> None:
    """Prints a line on standard error."""
    errors.print(plain(text, style))


class _ConsoleHandler(logging.Handler):
    def __init__(self, log_format: str) -> None:
        super().__init__()
        self._as_json = log_format == "json"

    def emit(self, record: logging.LogRecord) -> None:
        when = datetime.fromtimestamp(record.created, UTC)
        if self._as_json:
            stamp = {"timestamp": when.isoformat().replace("+00:00", "Z"), "level": record.levelname.lower()}
            remark(json.dumps(getattr(record, "fields", {}) | stamp))
        else:
            remark(f"{when.astimezone():%H:%M:%S} {record.getMessage()}", _STYLES.get(record.levelno, ""))


def set_up_logging(log_format: str) -> None:
    import structlog

    from tgrpo.core.log import LOGGER, to_standard_logging

    LOGGER.handlers, LOGGER.propagate = [_ConsoleHandler(log_format)], False
    LOGGER.setLevel(logging.INFO)
    structlog.configure(processors=[to_standard_logging])  # a plugin's own log would otherwise go to standard output


class OutputClosed(TgrpoError):
    """Whatever read standard output has gone. The command ends without a word, as if by SIGPIPE."""

    exit_status = 128 + signal.SIGPIPE


class _Results(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            raise OutputClosed from None
        except OSError as error:
            raise Stopped(f"Standard output cannot be written ({error.strerror}).") from None


class _Remarks(io.FileIO):
    """Work goes on when its log can no longer be written."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def set_up_streams() -> None:
    """Treats standard streams that are closed, or whose reader has gone, as other Unix tools do."""
    # A closed stream becomes the null device, so that no journal or socket takes its number.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(null, True)
    os.close(null)
    for name, raw in (("stdout", _Results(1, "w", closefd=False)), ("stderr", _Remarks(2, "w", closefd=False))):
        encoding = getattr(getattr(sys, name), "encoding", None)
        setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True))
