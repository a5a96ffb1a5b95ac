"""The pool's snapshot and its advice, and a run's time left."""

import re
from collections import Counter
from types import SimpleNamespace

import pytest

from tgrpo.core.settings.config import Config
from tgrpo.core.version import __version__
from tgrpo.runtime.pool import pool_of
from tgrpo.runtime.queue.wire import Backlog, RunInfo, WorkerInfo
from tgrpo.runtime.status import Queue, bottleneck
from tgrpo.training import progress


def judge(name, **changes):
    return WorkerInfo(
        **{"id": name, "role": "judge", "version": __version__, "slots": 8, "busy": 14, "rate": 4} | changes
    )


def run(name, unsent, sent, kind="match", **changes):
    jobs = {kind: Backlog(role="judge", unsent=unsent, sent=sent)}
    return RunInfo(id=name, name=name, version=__version__, jobs=jobs, **changes)


def test_the_jobs_of_all_runs_are_counted_by_kind():
    pool = pool_of([judge("a"), judge("b")], [run("ann", 100, 24), run("bo", 7, 8, "grade")])
    queue = pool.queues["judge"]
    assert (queue.queued, queue.running, queue.rate, queue.queued_by_kind) == (123, 16, 8, {"grade": 11, "match": 112})
    assert [worker.busy for worker in pool.workers] == [8, 8]


@pytest.mark.parametrize(
    ("changes", "waiting", "expected"), [({}, 100, 12), ({}, 2, 9), ({"rate_limits": {"judge": 600}}, 100, 10)]
)
def test_the_gain_is_bounded_by_the_jobs_that_wait_and_by_the_quota(changes, waiting, expected):
    found = pool_of([judge("a", **changes), judge("b", **changes)], [run("ann", waiting, 16)]).bottleneck
    assert (found.add_workers_to, found.rate, found.rate_with_one_more) == ("judge", 8, expected)


def test_under_a_quota_no_worker_is_asked_for():
    found = pool_of([judge("a", throttled={"judge": 7})], [run("ann", 100, 16)]).bottleneck
    assert (found.add_workers_to, "more workers will not help" in found.advice) == (None, True)


def test_workers_that_no_run_can_use_are_marked_and_add_no_slots():
    pool = pool_of([judge("a"), judge("b"), judge("c", version="0.2.0")], [run("ann", 9, 8, set_aside={"b": "A key."})])
    assert [worker.problem[:28] for worker in pool.workers] == [
        "",
        "ann has set it aside. A key.",
        "It runs tgrpo 0.2.0, not 0.3",
    ]
    assert pool.queues["judge"].slots == 8


@pytest.mark.parametrize(
    ("queue", "throttled", "advice"),
    [
        (Queue(queued=5), {}, "tgrpo worker judge"),
        (Queue(parked=5, workers=1, slots=8), {}, "parked.*HTTP 503"),
        (Queue(queued=90, running=8, workers=1, slots=8), {}, "Add judge workers"),
        (Queue(queued=90, running=8, workers=1, slots=8), {"reader": 9}, "JINA_API_KEY"),
        (Queue(running=2, workers=1, slots=8), {}, "^rollout: .*max_staleness"),
    ],
)
def test_the_bottleneck_comes_with_advice(queue, throttled, advice):
    queues = {"rollout": Queue(running=9, workers=1, slots=128), "judge": queue}
    assert re.search(advice, str(bottleneck(queues, [judge("a", throttled=throttled)], "HTTP 503", may_overlap=True)))


@pytest.mark.parametrize(("faster_from", "rate_then"), [(30, 8), (400, 8), (400, 0.5)])
def test_the_time_left_follows_the_present_rate(monkeypatch, faster_from, rate_then):
    """A simulated run: each step is 224 matches, at one a second until the workers change, and then a 20 s update."""
    clock, commits = [0], {0: SimpleNamespace(step=0, metrics={})}
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    config = Config(run={"max_steps": 6})
    state = SimpleNamespace(config=config, commits=commits, first=commits[0], last=commits[0])

    def rate():
        return 1 if clock[0] < faster_from else rate_then

    jobs = SimpleNamespace(done=Counter(), waiting=lambda kind: [], seconds_a_job=lambda kind: 2)
    jobs.seconds_for = lambda counts: counts.get("match", 0) / rate()
    look, forecasts = progress.TrainingProgress(state), {}
    for step in range(1, 7):
        began, updating = clock[0], 0
        while updating < 20:
            forecasts[clock[0]] = look(jobs).seconds_left
            updating += jobs.done[f"step-{step}", "match"] >= 224
            jobs.done[f"step-{step}", "match"] = min(jobs.done[f"step-{step}", "match"] + rate(), 224)
            clock[0] += 1
        state.last = commits[step] = SimpleNamespace(step=step, metrics={"time/step_seconds": clock[0] - began})
    assert forecasts[20] < forecasts[5] <= 6 * 244
    moment = max(
        faster_from + 1, min(second for second in forecasts if second >= commits[1].metrics["time/step_seconds"])
    )
    assert forecasts[moment] == pytest.approx(clock[0] - moment, rel=0.12)
