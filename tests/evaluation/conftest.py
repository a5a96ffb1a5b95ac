import io
import os
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import structlog

from tests.harness import Workspace
from tgrpo.cli.lifecycle import explain
from tgrpo.cli.main import cli
from tgrpo.core.errors import TgrpoError
from tgrpo.core.log import LOGGER


class InProcess(Workspace):
    """A workspace that runs `tgrpo eval` in the test's process, which saves a start-up for each command."""

    def run(self, *arguments, status=0, **variables):
        if arguments[0] != "eval":
            return super().run(*arguments, status=status, **variables)
        out, err = io.StringIO(), io.StringIO()
        with patch.dict(os.environ, self.environment | variables), redirect_stdout(out), redirect_stderr(err):
            try:
                ended = cli(list(map(str, arguments)), standalone_mode=False) or 0
            except TgrpoError as error:
                ended = explain(error)
        assert ended == status, err.getvalue()
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue())


@pytest.fixture
def keyless(tmp_path):
    before, logging = (LOGGER.handlers, LOGGER.propagate, LOGGER.level), structlog.get_config()
    with InProcess(tmp_path) as workspace:
        yield workspace
    LOGGER.handlers, LOGGER.propagate = before[:2]
    LOGGER.setLevel(before[2])
    structlog.configure(**logging)
