"""Judge workers join a running step, from 1 to 8, with a simulated judge of 1.9 s."""

import json
import time

from benchmarks.rig import header, row, server_state, simulated, train
from tests.harness import RedisServer, wait_until
from tests.standin.world import LATENCY

SLOTS, SECONDS = 8, 7 * LATENCY["judge"]


def main():
    with simulated(0) as workspace, RedisServer() as redis:
        workspace.environment["TGRPO_REDIS_URL"] = redis.url
        server_state(workspace, latency={"judge": LATENCY["judge"]})
        for role in ("rollout", "score", "trainer"):
            workspace.start("worker", role)
        watch = workspace.start("status", "--watch", "--json")
        run = workspace.start(*train(1, "--questions-per-batch", 3, "--group-size", 64))

        def pool():
            return json.loads(wait_until(lambda: watch.out.rpartition("\n")[0]).rpartition("\n")[2])

        header(
            "Judge workers",
            "Matches a second",
            "Of linear",
            "`status` shows it after",
            "Forecast",
            "Gain over the forecast gain",
        )
        before = forecast = gain = None
        for count in range(1, 9):
            workspace.start("worker", "judge", "--concurrency", SLOTS)
            redis.wait_for_workers(3 + count)
            wait_until(lambda: server_state(workspace)["calls"].get("judge"))
            joined, linear = time.monotonic(), count * SLOTS / LATENCY["judge"]
            wait_until(lambda: pool()["queues"]["judge"]["rate"] > linear - 0.25 * linear / count)  # noqa: B023
            shown_after, began = time.monotonic() - joined, time.time()
            time.sleep(SECONDS)
            rate = sum(began <= at < began + SECONDS for at in server_state(workspace)["judged_at"]) / SECONDS
            foreseen = (f"{forecast:.1f}", f"{(rate - before) / gain:.2f}") if forecast else ("", "")
            row(count, f"{rate:.1f}", f"{rate / linear:.0%}", f"{shown_after:.0f} s", *foreseen)
            advice = pool()["bottleneck"]
            before, forecast, gain = rate, advice["rate_with_one_more"], advice["rate_with_one_more"] - advice["rate"]
        assert run.poll() is None, "the step ended before the last measurement"
