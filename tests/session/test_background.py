"""The event loop behind the plain Python functions: clean-up, the garbage collector and forks."""

import asyncio
import subprocess
import sys

from tests.harness import wait_until
from tgrpo.session.background import BackgroundLoop

INTERRUPTED = """
import asyncio, signal, threading
from tgrpo.session.background import blocking

async def work():
    try:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.Event().wait()
    finally:
        for _ in range(50):
            await asyncio.sleep(0)
        print("cleaned up")

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    blocking(work)()
except KeyboardInterrupt:
    print("caught")
"""
FORKED = """
import asyncio, gc, os, signal, sys
from tgrpo.session.background import BackgroundLoop

loop = BackgroundLoop()
loop.run(asyncio.sleep(0))
if not os.fork():
    signal.alarm(30)
    del loop
    gc.collect()
    sys.exit()
print(os.wait()[1], loop.run(asyncio.sleep(0, "alive")))
loop.close()
"""


def output_of(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60, check=True).stdout


def test_interrupted_work_cleans_up_before_the_caller_goes_on():
    assert output_of(INTERRUPTED) == "cleaned up\ncaught\n"


def test_a_forked_child_ends_and_leaves_its_parents_loop_running():
    assert output_of(FORKED) == "0 alive\n"


def test_a_loop_can_be_closed_from_its_own_thread():
    loop, done = BackgroundLoop(), []

    async def last():
        done.append(await asyncio.sleep(0, True))

    async def collect():
        loop.close(last())

    loop.run(collect())
    wait_until(lambda: not loop._thread.is_alive())
    assert done == [True]
