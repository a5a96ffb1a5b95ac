"""`make train`. Its arguments are the run's name or folder, a config or nothing, then any flags of `tgrpo train`."""

import os
import sys

from tgrpo.cli.lifecycle import explain, leave, start
from tgrpo.core.errors import TgrpoError
from tgrpo.session.stack import prepare_make_train


def main() -> None:
    try:
        arguments = prepare_make_train(start().environment, sys.argv[1], sys.argv[2], sys.argv[3:])
    except TgrpoError as error:
        leave(explain(error))
    os.execv(sys.executable, [sys.executable, "-m", "tgrpo", *arguments])


if __name__ == "__main__":
    main()
