"""Matches a second, idle cost, the shared rate limit and restart time, on simulated services."""

import statistics
import time
from contextlib import contextmanager

import psutil

from benchmarks.rig import header, row, seconds_a_step, server_state, simulated, train
from tests.harness import RedisServer, wait_until, write_jsonl
from tests.standin.world import LATENCY, prose, rng_for
from tgrpo.runtime.kinds import ROLES

SLOTS = 16


@contextmanager
def judges(count, latency, groups, slots=SLOTS, **variables):
    """Judge processes and a score process on one Redis, and a file of groups of 8 answers of 500 words."""
    with simulated(0) as workspace, RedisServer() as redis:
        workspace.environment |= {"TGRPO_REDIS_URL": redis.url, **variables}
        server_state(workspace, latency={"judge": latency})
        rows = [{"query": f"q{n}", "answers": [prose(rng_for(n, k), 500) for k in range(8)]} for n in range(groups)]
        write_jsonl(workspace.folder / "groups.jsonl", rows)
        for _ in range(count):
            workspace.start("worker", "judge", "--concurrency", slots)
        workspace.start("worker", "score")
        redis.wait_for_workers(count + 1)
        yield workspace


def matches_a_second(workspace, latency):
    """From the first request to the last verdict, so ramping up and down count against it."""
    workspace.run("rank", "groups.jsonl")
    times = server_state(workspace)["judged_at"]
    return len(times) / (times[-1] - times[0] + latency)


def training_rate(questions, size, roles):
    """Matches sent to the judge, over the time of whole steps. Each of `roles` gets a worker process."""
    with simulated(0) as workspace, RedisServer() as redis:
        if roles:
            workspace.environment["TGRPO_REDIS_URL"] = redis.url
        for role in roles:
            workspace.start("worker", role)
        redis.wait_for_workers(len(roles))
        workspace.run(*train(6, "--questions-per-batch", questions, "--group-size", size))
        return statistics.fmean(step["judge/requests"] for step in workspace.metrics()[1:]) / seconds_a_step(workspace)


def scaling():
    header("Judge processes", "Matches a second", "Ideal", "Share")
    for count in (1, 2, 4, 8):
        with judges(count, LATENCY["judge"], groups=8 * count) as workspace:
            actual, ideal = matches_a_second(workspace, LATENCY["judge"]), count * SLOTS / LATENCY["judge"]
        row(count, f"{actual:.1f}", f"{ideal:.1f}", f"{actual / ideal:.0%}")


def others():
    header("Measure", "Result")
    with judges(1, 0, groups=200, slots=32) as workspace:
        row("Instant judge: `rank`, with worker processes", f"{matches_a_second(workspace, 0):.0f} matches a second")

    for questions, size in ((1, 64), (8, 8)):  # the same rollouts, with 2,016 or 224 matches between them
        apart, together = (training_rate(questions, size, roles) for roles in (ROLES, ()))
        row(f"Instant services: `train`, {questions} x {size}", f"{apart:.0f} a second; {together:.0f} in one process")

    with judges(1, 0, groups=0) as workspace:
        workers = [
            psutil.Process(process.pid) for process in (workspace.processes[0], workspace.start("worker", "all"))
        ]
        time.sleep(5)
        for worker in workers:
            worker.cpu_percent()
        time.sleep(10)
        row(
            "Idle worker: one role, all four", ", ".join(f"{worker.cpu_percent():.1f}% of a core" for worker in workers)
        )

    with judges(4, 0.2, groups=3, TGRPO_JUDGE_RPM="60") as workspace:
        workspace.run("rank", "groups.jsonl")
        times = server_state(workspace)["judged_at"]
        # Less 50 ms, so that jitter on loopback does not count the next minute's first request.
        most = max(sum(start <= other < start + 59.95 for other in times) for start in times)
        row("Four workers limited to 60 a minute: busiest minute", f"{most} requests")

    with judges(1, 600, groups=1, slots=28) as workspace:
        workspace.start("rank", "groups.jsonl")
        wait_until(lambda: server_state(workspace)["calls"].get("judge") == 28)
        workspace.start("worker", "judge")
        time.sleep(4.2)  # just after a renewal, which is the worst moment
        workspace.processes[0].kill()
        killed = time.monotonic()
        wait_until(lambda: server_state(workspace)["calls"]["judge"] == 56)
        row("From SIGKILL until all of a worker's jobs run again", f"{time.monotonic() - killed:.1f} s")


def main():
    scaling()
    others()
