"""Answers of real size, tight quotas and shared workers, on simulated services."""

import io
import os
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager, suppress

import psutil

from benchmarks.rig import header, row, server_state, simulated, train
from tests.harness import ROOT, RedisServer, settings, wait_until
from tests.standin.world import real_sized, rng_for
from tgrpo.core.ownership import write_lines

MEGABYTE, RELEASE = 2**20, "2d7f2ae"
_WATCH_SECONDS = float(os.environ.get("WATCH_SECONDS", 100))


def write_groups(workspace, groups, size, name="groups.jsonl"):
    """Answers differ, but share their bodies 256 ways, so that gigabytes are quick to write."""
    bodies = [real_sized(rng_for(number)) for number in range(256)]

    def answer(number):
        return f"[[q={rng_for(name, number).gauss(0, 1):+.2f} #n{number}]] {name} {bodies[number % len(bodies)]}"

    rows = ({"query": f"q{n}", "answers": [answer(n * size + k) for k in range(size)]} for n in range(groups))
    write_lines(workspace.folder / name, rows)
    return name


def family_megabytes(process):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)):
            total += member.memory_info().rss
    return total / MEGABYTE


def ranking_memory():
    header("`rank`", "File", "First call", "Peak memory", "Matches in that time")
    for groups, size in ((32, 64), (320, 64), (1000, 8), (10_000, 8)):
        with simulated(0) as workspace:
            file = workspace.folder / write_groups(workspace, groups, size)
            started, rank, peak = time.time(), workspace.start("rank", file), 0
            first = wait_until(lambda: time.sleep(0.2) or server_state(workspace)["first_at"].get("judge"), 300)
            while rank.poll() is None and time.time() < first + _WATCH_SECONDS:
                peak = max(peak, family_megabytes(rank))
                time.sleep(0.25)
            assert not rank.poll(), rank.err
            matches, megabytes = server_state(workspace)["calls"]["judge"], file.stat().st_size / MEGABYTE
        row(
            f"{groups:,} x {size}", f"{megabytes:,.0f} MB", f"{first - started:.1f} s", f"{peak:.0f} MB", f"{matches:,}"
        )


@contextmanager
def pool(*roles, latency=0, **state):
    with simulated(0) as workspace, RedisServer() as redis:
        workspace.environment["TGRPO_REDIS_URL"] = redis.url
        server_state(workspace, latency={"judge": latency}, **state)
        for role in roles:
            workspace.start("worker", role)
        redis.wait_for_workers(len(roles))
        yield workspace, redis


def large_step():
    roles = ("rollout", "judge", "score", "trainer")
    with pool(*roles, real_sizes=True) as (workspace, redis):
        redis.client.config_set("proto-max-bulk-len", "2mb")
        run = workspace.start(*train(1, "--questions-per-batch", 256))
        processes = dict(zip((*roles, "coordinator", "Redis"), (*workspace.processes, redis.process), strict=True))
        peaks, largest = dict.fromkeys(processes, 0), 0
        while run.poll() is None:
            peaks = {name: max(peaks[name], family_megabytes(process)) for name, process in processes.items()}
            sizes = redis.client.pipeline(transaction=False)
            for key in redis.client.keys("tgrpo:run:*:inbox") + redis.client.keys("tgrpo:run:*:wanted"):
                sizes.memory_usage(key, samples=0)
            largest = max([largest, *filter(None, sizes.execute())])
            time.sleep(0.25)
        run.ends_with(0)
        (step,) = workspace.metrics()
    chars, tokens = step["rollout/answer_chars"], step["spend/trainer_input_tokens"]
    print(f"\n{chars:,.0f} characters an answer; {tokens:,} tokens trained")
    header("256 x 8", *peaks, "Largest stream or hash")
    row("Peak memory", *(f"{peak:.0f} MB" for peak in peaks.values()), f"{largest / MEGABYTE:.1f} MB")


def share_of_capacity(workspace, capacity, latency, start, end):
    answered = sum(start <= moment < end for moment in server_state(workspace)["judged_at"])
    return f"{answered / (capacity * (end - start) / latency):.0%}"


def quotas(latency=1.0, seconds=15):
    """One run meets each limit in turn. The first period begins with the first call, and each other with its change."""
    limits = (8, 4, 32, 8)
    header("Judge workers", *(f"{limit} at once" for limit in limits))
    for workers in (1, 4):
        with pool(*["judge"] * workers, "score", latency=latency, capacity={"judge": limits[0]}) as (workspace, _):
            workspace.start("rank", write_groups(workspace, 200, 8))
            start, shares = wait_until(lambda: server_state(workspace)["first_at"].get("judge")), []
            for limit in limits:
                server_state(workspace, capacity={"judge": limit})
                time.sleep(2 * seconds + 1)
                halves = (start + latency / 2, start + latency / 2 + seconds)
                shares.append(
                    ", ".join(share_of_capacity(workspace, limit, latency, at, at + seconds) for at in halves)
                )
                start = time.time()
        row(workers, *shares)


def beside_a_large_run():
    def seconds(name):
        started = time.monotonic()
        workspace.run("rank", name)
        return time.monotonic() - started

    with pool("judge", "score", latency=1.9) as (workspace, _):
        names = [write_groups(workspace, 1, 2, name) for name in ("alone.jsonl", "beside.jsonl")]
        alone = seconds(names[0])
        workspace.start("rank", write_groups(workspace, 200, 8))
        wait_until(lambda: time.sleep(0.2) or server_state(workspace)["calls"]["judge"] > 100)
        beside = seconds(names[1])
    print(f"\nOne match: {alone:.1f} s alone, {beside:.1f} s beside 200 groups ({beside / alone:.2f}x)")


def match_cost(old, groups=60):
    """Returns the CPU seconds and Redis commands of a match: a long file's, less those of a file of one group."""
    with simulated(0) as workspace, RedisServer() as redis:
        options = {"TGRPO_REDIS_URL": redis.url}
        if old:
            archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
            tarfile.open(fileobj=io.BytesIO(archive)).extractall(workspace.folder / "old", filter="data")  # noqa: SIM115
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", workspace.folder / "old"]
            subprocess.run([*install, "stamina"], check=True, capture_output=True)  # which only that version needs
            path = f"{workspace.folder / 'old'}{os.pathsep}{ROOT / 'tests/without_torch'}"
            options |= {"program": [sys.executable, "-m", "app.cli"], "PYTHONPATH": path}
        servers = [workspace.start("worker", role, **options) for role in ("judge", "score")] + [redis.process]
        redis.wait_for_workers(2)

        def totals():
            cpu = sum(sum(psutil.Process(server.pid).cpu_times()[:2]) for server in servers)
            cpu += os.times().children_user + os.times().children_system
            return (
                cpu,
                redis.client.info()["total_commands_processed"],
                server_state(workspace)["calls"].get("judge", 0),
            )

        costs = []
        for number, count in enumerate((1, 1, groups)):  # the first warms the workers up
            name, before = write_groups(workspace, count, 8, f"{number}.jsonl"), totals()
            workspace.start("rank", name, *settings(pipeline__lease_seconds=30), **options).ends_with(0)
            costs.append([after - earlier for after, earlier in zip(totals(), before, strict=True)])
    cpu, commands, matches = (long - short for long, short in zip(costs[2], costs[1], strict=True))
    return cpu / matches, commands / matches


def cost_of_a_match():
    (old, old_commands), (new, commands) = match_cost(old=True), match_cost(old=False)
    header("A match", "CPU", "Redis commands")
    row("Version 0.1", f"{1000 * old:.1f} ms", f"{old_commands:.0f}")
    row("Now", f"{1000 * new:.1f} ms ({new / old:.2f}x)", f"{commands:.0f}")


def main():
    for part in (cost_of_a_match, quotas, beside_a_large_run, ranking_memory, large_step):
        part()
