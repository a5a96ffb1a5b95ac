"""One bad worker costs only itself."""

import asyncio
import random
from collections import Counter

import pytest

from tests.runtime.queue.rig import Number, until
from tgrpo.core.errors import Fault, Outage, ServiceError, Stopped, Unanswerable
from tgrpo.runtime.calls import Timing, paid_call
from tgrpo.runtime.queue import activity, broker, roster, standings
from tgrpo.runtime.queue.arrivals import Arrivals
from tgrpo.runtime.queue.pending import Pending, Route
from tgrpo.runtime.queue.wire import WorkerInfo

pytestmark = pytest.mark.anyio
SQUARES = [n * n for n in range(60)]


def failing(fault, cause, tries=None):
    async def handler(request, job):
        (tries if tries is not None else []).append(request.value)
        if fault is None:
            await asyncio.Event().wait()
        raise ServiceError(fault, cause)

    return handler


async def start(rig, *handlers):
    for handler in handlers:
        rig.worker(handler)
    await until(lambda: rig.server.client.scard("tgrpo:workers") == len(rig.workers))
    return [worker.id for worker in rig.workers]


@pytest.mark.parametrize("fault", [*sorted(set(Fault) - {Fault.DIVERGED}), None])
async def test_a_bad_worker_is_named_and_set_aside_and_each_job_is_paid_for_once(rig, caplog, monkeypatch, fault):
    monkeypatch.setattr(standings, "_LEAST_SILENCE", 0.5)
    bad, *_ = await start(rig, failing(fault, "the cause", tries := []), None, None)
    assert await rig.coordinate(range(60), retry_wait_seconds=5) == SQUARES
    assert set(rig.started.values()) == {1}
    assert f"Worker {bad} is set aside, and its square jobs go to the others. " in caplog.text
    assert ("the cause" if fault else "given no answer") in caplog.text
    assert list(rig.jobs.dispatcher.standings.causes()) == [bad]
    assert len(tries) == len(set(tries))


async def test_a_mended_worker_is_tried_again_and_taken_back(rig, caplog):
    caplog.set_level("INFO")

    async def wrong_at_first(request, job):
        if "set aside" not in caplog.text:
            raise ServiceError(Fault.FATAL, "a wrong key")
        return await rig.square(request, job)

    async def slow(request, job):
        await (asyncio.sleep(0) if "jobs again" in caplog.text else asyncio.sleep(0.4))
        return await rig.square(request, job)

    mended, _ = await start(rig, wrong_at_first, slow)
    assert await rig.coordinate(range(200)) == [n * n for n in range(200)]
    assert f"Worker {mended} serves square jobs again" in caplog.text
    assert not rig.jobs.dispatcher.standings.causes()


@pytest.mark.parametrize(("third", "stop"), [(Fault.FATAL, Stopped), (Fault.TRANSIENT, Outage)])
async def test_with_no_worker_left_the_stop_names_each_with_its_cause(rig, third, stop):
    names = await start(rig, failing(Fault.FATAL, "key 1"), failing(Fault.FATAL, "key 2"), failing(third, "address 3"))
    with pytest.raises(stop) as raised:
        await rig.coordinate(range(30), patience_seconds=1)
    assert type(raised.value) is stop
    for name, cause in zip(names, ("key 1", "key 2", "address 3"), strict=True):
        assert f"{name}: {cause}" in str(raised.value)


@pytest.mark.parametrize(("fault", "stop"), [(Fault.FATAL, Stopped), (Fault.REJECTED, Unanswerable)])
async def test_a_job_that_fails_everywhere_goes_to_each_worker_once_at_most(rig, fault, stop):
    tries = Counter()

    async def handler(request, job):
        if request.value == 7:
            tries[job._worker.id] += 1
            raise ServiceError(fault, "this job")
        return await rig.square(request, job)

    await start(rig, handler, handler, handler)
    with pytest.raises(stop, match="this job"):
        await rig.coordinate(range(60))
    assert set(tries.values()) == {1}


async def test_an_outage_of_the_service_sets_nobody_aside(rig, caplog):
    failures = Counter()

    async def handler(request, job):
        if len(failures) < 3 or min(failures.values()) < 12:
            failures[job._worker.id] += 1
            raise ServiceError(Fault.TRANSIENT, "down")
        return await rig.square(request, job)

    await start(rig, handler, handler, handler)
    assert await rig.coordinate(range(60)) == SQUARES
    assert "set aside" not in caplog.text


async def test_a_run_outlasts_the_restart_of_its_only_good_worker(rig):
    rig.worker(drain=(leaving := asyncio.Event()))
    await start(rig, failing(Fault.FATAL, "a wrong key", tries := []))
    run = rig.coordinate(range(600))
    await until(lambda: rig.jobs.spend)
    leaving.set()
    await until(lambda: len(rig.jobs.dispatcher.router.workers) == 1)
    before = len(tries)
    await until(lambda: len(tries) > before + 16 or run.done())
    rig.worker()
    assert len(await run) == 600


@pytest.mark.parametrize(
    "card",
    [
        '{"id": "old", "role": "judge", "equipment": {}}',
        '{"id": "old", "role": "judge", "slots": [4], "version": "9.0"}',
    ],
)
async def test_a_worker_of_another_version_is_named_whatever_it_announces(rig, card):
    rig.server.client.set("tgrpo:workers:old", card)
    rig.server.client.sadd("tgrpo:workers", "tgrpo:workers:old")
    assert [worker.id for worker in await roster.live(broker.connect(rig.server.url), WorkerInfo)] == ["old"]
    with pytest.raises(Stopped, match=r"old: It runs tgrpo (unknown|9\.0), not"):
        await rig.coordinate([1], patience_seconds=0, lease_seconds=1)


def test_the_log_tells_of_workers_that_join_or_go_but_not_of_a_moment_off_the_roster(caplog):
    caplog.set_level("INFO")
    arrivals, (a, b) = Arrivals(), (WorkerInfo(id=name, role="judge", slots=8) for name in "ab")
    for second, workers in enumerate([[a], [], [a], [a, b], [b], [b], [b], [b]]):
        arrivals.note(workers, second)
    assert caplog.messages == [
        "Worker b has joined. The pool's judge workers: 2, with 16 slots.",
        "Worker a has left or is lost. The pool's judge workers: 1, with 8 slots.",
    ]


@pytest.mark.parametrize("seed", range(12))
def test_the_rate_is_right_for_jobs_of_any_length_in_waves_or_not(monkeypatch, seed):
    draws, clock = random.Random(seed), [0.0]
    monkeypatch.setattr(activity.time, "monotonic", lambda: clock[0])
    slots, seconds, spread = draws.choice([4, 32]), draws.choice([0.2, 1.9, 90]), seed % 2 * 0.3
    counts = activity.Activity()
    running = [(seconds * draws.uniform(1 - spread, 1 + spread), counts.start()) for _ in range(slots)]
    for beat in range(1, round(20 + 12 * seconds)):
        while min(running)[0] < beat:
            running.remove(ended := min(running))
            clock[0] = ended[0]
            counts.end("match", "done", ended[1])
            running.append((clock[0] + seconds * draws.uniform(1 - spread, 1 + spread), counts.start()))
        clock[0] = beat
        rate = counts.rate()
    assert rate == pytest.approx(slots / seconds, rel=0.1)


def job_sent_at(second):
    return Pending(0, "job", Route("match", "judge"), Number(value=0), sent_at=second, heard_at=second)


def test_a_worker_that_has_just_recovered_is_no_witness_against_those_that_failed_after_it():
    known = standings.Standings(Timing())
    for second, worker in enumerate("ababb", 1):
        known.failed(job_sent_at(second), worker, "down", second + 0.5)
    for second in (6, 7):
        known.succeeded(job_sent_at(second), "a", second + 0.5)
    assert not known.causes()
    known.failed(job_sent_at(8), "b", "still down", 8.5)
    known.succeeded(job_sent_at(9), "a", 9.5)
    assert known.causes() == {"b": "still down"}


@pytest.mark.slow
async def test_workers_that_were_set_aside_over_a_long_job_are_taken_back_when_it_ends(rig, caplog, monkeypatch):
    monkeypatch.setattr(standings, "_LEAST_SILENCE", 0.5)
    holders = []

    async def handler(request, job):
        if request.value == 59:
            holders.append(job._worker.id)
            is_first = len(holders) == 1
            await until(lambda: len(holders) == 3 if is_first else not rig.jobs.dispatcher.pending)
        return Number(value=request.value**2)

    await start(rig, handler, handler, handler)
    assert await rig.coordinate(range(60)) == SQUARES
    assert caplog.text.count("is set aside") == 2
    assert not rig.jobs.dispatcher.standings.causes()


@pytest.mark.slow
async def test_a_worker_that_waits_for_a_quota_is_not_set_aside(rig, caplog, monkeypatch):
    monkeypatch.setattr(standings, "_LEAST_SILENCE", 3)
    refusals = [ServiceError(Fault.THROTTLED, "429", retry_after=5)]

    async def handler(request, job):
        async def attempt():
            if request.value == 59 and refusals:
                await until(lambda: len(rig.jobs.dispatcher.pending) == 1)
                raise refusals.pop()
            return Number(value=request.value**2)

        return await paid_call("judge", attempt)

    await start(rig, handler, handler)
    assert await rig.coordinate(range(60)) == SQUARES
    assert "set aside" not in caplog.text
