"""The memory of `tgrpo serve --rank`, with its workers and Redis, while 200 clients send it 10,000 groups.

Each group has four answers of 2 KB, and the judge is simulated and instant.
"""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks.load import family_megabytes
from benchmarks.rig import header, row, simulated
from tests.harness import wait_until
from tests.standin.world import real_sized, rng_for

CLIENTS, GROUPS, EVERY = 200, 10_000, 1000


def main():
    text = real_sized(rng_for(0))[:2000]

    def ranked(number):
        answers = [f"[[q={k - 2:+.2f} #n{number}x{k}]] {text}" for k in range(4)]
        with httpx.Client(trust_env=False, verify=False, timeout=600) as client:
            return client.post(url, json={"query": f"q{number}", "answers": answers}).json()["rewards"]

    with simulated(0) as workspace, ThreadPoolExecutor(CLIENTS) as pool:
        server = workspace.start("serve", "--rank", "--port", 0)
        url, started = wait_until(lambda: re.search(r"http://\S+", server.err))[0], time.monotonic()
        header("Groups", "Memory", "Groups a second")
        for done, rewards in enumerate(pool.map(ranked, range(GROUPS)), 1):
            assert len(rewards) == 4
            if done % EVERY == 0:
                row(f"{done:,}", f"{family_megabytes(server):.0f} MB", f"{done / (time.monotonic() - started):.0f}")
