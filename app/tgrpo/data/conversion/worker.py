"""A process that converts the files that it is sent, until its connection closes."""

import faulthandler
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from tgrpo.data.conversion.formats import convert

_GRACE_SECONDS = 10


def serve(connection: Connection) -> None:
    with suppress(EOFError, OSError):
        while True:
            file, seconds = connection.recv()
            faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True)  # should the parent be killed
            outcome = convert(file)
            faulthandler.cancel_dump_traceback_later()
            connection.send(outcome)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
