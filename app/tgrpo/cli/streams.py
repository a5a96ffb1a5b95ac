"""Standard streams that are closed, or whose reader has gone, as other Unix tools treat them."""

import io
import os
import signal
import sys
from typing import Any

from tgrpo.core.errors import Stopped, TgrpoError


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
    # A closed stream becomes the null device, so that no journal or socket takes its number.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(null, True)
    os.close(null)
    for name, raw in (("stdout", _Results(1, "w", closefd=False)), ("stderr", _Remarks(2, "w", closefd=False))):
        encoding = getattr(getattr(sys, name), "encoding", None)
        setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True))
