import subprocess
import sys

import pytest

DEAF = """
import asyncio, contextlib, os, signal
from app.cli import lifecycle

async def work():
    os.kill(os.getpid(), signal.SIGINT)
    for _ in range({swallowed}):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(600)
    await asyncio.sleep(600)

lifecycle.PATIENCE_SECONDS = 0.2
try:
    lifecycle.run_async(work())
except KeyboardInterrupt:
    lifecycle.leave(lifecycle.INTERRUPTED)
"""


@pytest.mark.parametrize("swallowed", [1, 100])
def test_one_ctrl_c_ends_work_that_swallows_cancellation(swallowed):
    assert subprocess.run([sys.executable, "-c", DEAF.format(swallowed=swallowed)], timeout=60).returncode == 130
