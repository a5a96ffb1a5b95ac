"""Large batches and long runs, with every simulated service instant so that only the pipeline's own cost shows."""

import time

import psutil

from benchmarks.rig import header, row, seconds_a_step, server_state, simulated, train
from tests.browser import CHROMIUM, browser_page
from tests.harness import RedisServer, wait_until

STEPS, MEGABYTE = 200, 2**20


def batches():
    header("Batch", "Seconds a step", "Milliseconds a job", "Ratio", "Disk a step")
    costs = []
    for questions, steps in ((8, 6), (80, 2)):
        with simulated(0) as workspace:
            workspace.start(*train(steps, "--questions-per-batch", questions)).ends_with(0, seconds=900)
            seconds = seconds_a_step(workspace)
            disk = sum(file.stat().st_size for file in workspace.run_folder().iterdir()) / MEGABYTE / steps
        costs.append(1000 * seconds / (questions * (8 + 28 + 1) + 1))
        row(
            f"{questions} x 8",
            f"{seconds:.1f}",
            f"{costs[-1]:.1f}",
            f"{costs[-1] / costs[0]:.2f}",
            f"{disk:.1f} MB",
        )


def seconds_to_open(report):
    with browser_page() as page:
        started = time.monotonic()
        page.goto(report.as_uri())
        page.click("#latest a")
        page.wait_for_selector(".answer")
        return time.monotonic() - started


def long_run():
    header("Step", "Coordinator", "Worker", "Redis")
    with simulated(0) as workspace, RedisServer() as redis:
        workspace.environment["TGRPO_REDIS_URL"] = redis.url
        processes = [workspace.start(*train(STEPS + 1)), workspace.start("worker", "all")]
        log = workspace.run_folder() / "train.jsonl"
        for step in (10, 50, 100, 150, STEPS):
            wait_until(
                lambda step=step: time.sleep(0.2) or (log.exists() and log.read_bytes().count(b"\n") >= step), 1800
            )
            sizes = [psutil.Process(process.pid).memory_info().rss for process in (*processes, redis.process)]
            row(step, *(f"{size / MEGABYTE:.0f} MB" for size in sizes))
        processes[0].ends_with(0)
        report = workspace.folder / workspace.run("report", "run").out.strip()
        opening = f"a group shows after {seconds_to_open(report):.1f} s" if CHROMIUM else "install Chromium to time it"
        print(f"Report: {report.stat().st_size / MEGABYTE:.0f} MB; {opening}")

        samples, started = server_state(workspace)["calls"]["sample"], time.monotonic()
        workspace.start(*train(STEPS + 2))
        wait_until(lambda: time.sleep(0.1) or server_state(workspace)["calls"]["sample"] > samples)
        print(f"Continuing: {time.monotonic() - started:.1f} s from the command to the next step's first sample")


def main():
    batches()
    long_run()
