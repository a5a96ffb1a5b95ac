"""Cancellation always gets through, and nothing waits for ever."""

import asyncio
import signal
import subprocess
import sys

import pytest

from tgrpo.runtime.queue import broker, connections
from tgrpo.runtime.queue.connections import REDIS_DOWN

DEAF = """
import asyncio, contextlib, os, signal
from tgrpo.cli import lifecycle

async def work():
    os.kill(os.getpid(), signal.SIGINT)
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(600)

lifecycle.DEADLINE_SECONDS = 0.2
lifecycle.run_async(work())
"""


def test_one_ctrl_c_ends_work_that_swallows_cancellation():
    assert subprocess.run([sys.executable, "-c", DEAF], timeout=60).returncode == 130


@pytest.mark.anyio
async def test_a_redis_command_can_be_cancelled_at_any_moment(redis_server):
    client = broker.connect(redis_server.url)

    async def echo():
        for number in range(2000):
            assert await client.echo(str(number)) == b"%d" % number

    for turns in range(60):
        task = asyncio.create_task(echo())
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


@pytest.mark.anyio
async def test_a_frozen_redis_counts_as_down_and_its_late_reply_is_not_read(redis_server, monkeypatch):
    client = broker.connect(redis_server.url)
    await client.ping()
    redis_server.process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(connections, "SILENCE_SECONDS", 0.1)
        with pytest.raises(REDIS_DOWN, match="silent"):
            await client.echo("late")
    redis_server.process.send_signal(signal.SIGCONT)
    assert await client.echo("next") == b"next"
