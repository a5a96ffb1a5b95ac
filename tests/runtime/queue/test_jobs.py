"""Remembered calls on a real Redis with real arq workers, under each fault. Handlers here are the tests' own."""

import asyncio
import time
from itertools import pairwise

import pytest
from redis.asyncio.client import Pipeline

from tests.runtime.queue.rig import SQUARE, Number, count_calls, until
from tgrpo.core.errors import Fault, Outage, ServiceError, Stopped, Unanswerable
from tgrpo.core.schema import Usage
from tgrpo.core.text import digest
from tgrpo.runtime.calls import metered, paid_call
from tgrpo.runtime.journal import Journal, Posting
from tgrpo.runtime.queue import broker
from tgrpo.runtime.queue.cache import SharedCache
from tgrpo.runtime.queue.dispatcher import Dispatcher
from tgrpo.session.migrations.journal import migrate

pytestmark = pytest.mark.anyio


async def test_a_call_is_remembered_and_equal_calls_go_out_once(rig):
    worker = rig.worker()
    assert await rig.coordinate([2, 3, 3]) == [4, 9, 9]
    rig.drain.set()
    await worker
    assert await rig.coordinate([3, 2]) == [9, 4]
    assert (rig.started, rig.journal.spend()["judge"].calls) == ({2: 1, 3: 1}, 2)
    assert set(rig.server.client.keys("tgrpo:run:*")) <= {b"tgrpo:run:run:inbox"}


async def test_running_jobs_do_not_crowd_the_queue_and_slots_bound_them(rig):
    rig.release.clear()
    for _ in range(8):
        rig.worker(slots=20)
    run = rig.coordinate(range(200), lease_seconds=8)
    await until(lambda: len(rig.started) >= 160)
    await until(lambda: sum(worker.busy for worker in rig.jobs.dispatcher.router.workers) == 200)
    assert len(rig.started) == 160
    rig.release.set()
    assert await run == [n * n for n in range(200)]
    assert set(rig.started.values()) == {1}


async def test_a_slow_job_outlives_several_leases_and_is_bought_once(rig, monkeypatch):
    rig.release.clear()
    rig.worker(), rig.worker()
    run = rig.coordinate([5], lease_seconds=1)
    await until(lambda: rig.started)
    checks = count_calls(monkeypatch, Dispatcher, "_check_in")
    await until(lambda: len(checks) >= 3 * 8)  # the coordinator checks at most eight times a lease
    rig.release.set()
    assert (await run, rig.started) == ([25], {5: 1})


async def test_jobs_in_flight_and_in_line_survive_an_empty_redis(rig):
    rig.release.clear()
    worker = rig.worker(slots=2)
    run = rig.coordinate(range(6), lease_seconds=4)
    await until(lambda: len(rig.started) == 2)
    await asyncio.to_thread(rig.server.restart_empty)
    await until(lambda: len(rig.server.client.keys("tgrpo:run:run:lease:*")) == 4)
    rig.release.set()
    assert await run == [0, 1, 4, 9, 16, 25]
    assert set(rig.started.values()) == {1}
    assert not worker.done()


async def test_a_worker_survives_losing_redis_while_arq_picks_up_a_job(rig, monkeypatch):
    exists, dropped = Pipeline.exists, []

    def dropping(pipeline, *keys):
        if not dropped:
            dropped.append(rig.server.client.client_kill_filter(_type="normal", skipme=True))
        return exists(pipeline, *keys)

    monkeypatch.setattr(Pipeline, "exists", dropping)  # arq calls it between WATCH and MULTI
    worker = rig.worker()
    assert await rig.coordinate([3], patience_seconds=5) == [9]
    assert (dropped[0] > 0, worker.done()) == (True, False)


async def test_a_deleted_job_is_sent_again(rig, monkeypatch):
    enqueue, sent = broker.enqueue, []

    def losing_the_first(pipeline, worker, delivery):
        sent.append(delivery)
        return enqueue(pipeline, worker, delivery) if sent[1:] else None

    monkeypatch.setattr(broker, "enqueue", losing_the_first)
    rig.worker()
    assert (await rig.coordinate([7]), len(sent)) == ([49], 2)


async def test_a_stopped_run_starts_nothing_and_its_results_wait_in_redis(rig):
    rig.release.clear()
    rig.worker(slots=2)
    run = rig.coordinate(range(10))
    await until(lambda: len(rig.started) == 2)
    run.cancel()
    await asyncio.wait([run])
    rig.release.set()
    await until(lambda: rig.server.client.xlen("tgrpo:run:run:inbox") == 4)  # two of them handed back
    await until(lambda: not rig.workers[0]._deliveries)
    assert len(rig.started) == 2
    assert await rig.coordinate(range(10)) == [n * n for n in range(10)]
    assert set(rig.started.values()) == {1}


async def test_a_job_still_running_for_an_earlier_coordinator_is_not_bought_again(rig):
    rig.release.clear()
    rig.worker()
    first = rig.coordinate([3])
    await until(lambda: rig.started)
    first.cancel()
    await asyncio.wait([first])
    second = rig.coordinate([3])
    await until(lambda: any(job.state == "running" for job in rig.jobs.dispatcher.pending.values()))
    rig.release.set()
    assert (await second, rig.started) == ([9], {3: 1})


async def test_a_draining_worker_finishes_its_call_and_hands_back_its_progress(rig):
    drain, turns = asyncio.Event(), []

    async def three_turns(request, job):
        for turn in range((job.progress or {"value": 0})["value"], 3):
            async with metered("sampler"):
                turns.append(turn)
            await rig.release.wait()
            await job.keep(Number(value=turn + 1))
        return request

    rig.release.clear()
    leaving, run = rig.worker(three_turns, drain=drain), rig.coordinate([1])
    await until(lambda: turns)
    drain.set()
    await until(lambda: rig.workers[0].draining)
    rig.release.set()
    await leaving
    assert turns == [0]
    rig.worker(three_turns)
    assert (await run, turns, rig.journal.progress(rig.jobs.key(SQUARE, "test/1", Number(value=1)))) == (
        [1],
        [0, 1, 2],
        None,
    )


@pytest.mark.parametrize(
    ("fault", "stop", "message", "parked"),
    [
        (Fault.TRANSIENT, Outage, "test/4/square.* kept failing .*patience_seconds.* the cause", True),
        (Fault.MALFORMED, Unanswerable, "test/4/square.* kept failing", True),
        (Fault.REJECTED, Unanswerable, "test/4/square.* can never succeed. the cause", False),
        (Fault.FATAL, Stopped, "^the cause$", False),
    ],
)
async def test_a_failed_job_is_parked_or_stops_the_run_and_runs_again_later(rig, fault, stop, message, parked):
    deliveries, broken = [], True

    async def handler(request, job):
        deliveries.append(job.delivery)
        if broken:
            raise ServiceError(fault, "the cause")
        return request

    rig.worker(handler)
    with pytest.raises(stop, match=message) as error:
        await rig.coordinate([4], patience_seconds=1)
    assert type(error.value) is stop
    assert (len(deliveries) > 1) == parked
    broken = False
    assert await rig.coordinate([4]) == [4]


async def test_a_queue_without_workers_stops_the_run_by_name(rig):
    with pytest.raises(Stopped, match="No worker serves the judge queue"):
        await rig.coordinate([1], patience_seconds=0)


async def test_a_budget_stops_the_run_and_raising_it_continues(rig):
    rig.worker(slots=2)
    with pytest.raises(Stopped, match=r"budget\.max_calls = 5"):
        await rig.coordinate(range(60), budget={"max_calls": 5})
    spent = rig.journal.spend()["judge"].calls
    assert spent == rig.started.total() == 5
    with pytest.raises(Stopped, match="budget"):
        await rig.coordinate(range(60), budget={"max_calls": 5})
    assert rig.started.total() == spent
    assert len(await rig.coordinate(range(60), budget={"max_calls": 60})) == 60 == rig.started.total()


def test_the_first_result_counts_and_every_attempt_is_spend(tmp_path):
    journal, usage = Journal(tmp_path / "journal.sqlite", migrate), {"judge": Usage(calls=1)}
    first, second = (Posting("a/job", "square", f"receipt-{n}", usage, result=b'{"value": %d}' % n) for n in (1, 2))
    journal.post([first, second, first])
    assert (journal.result("a/job", Number).value, journal.spend("a")["judge"].calls) == (1, 2)


async def test_four_workers_share_one_rate_limit(rig):
    times = []

    async def handler(request, job):
        async with metered("judge", endpoint="judge"):
            times.append(time.monotonic())
        return request

    for _ in range(4):
        rig.worker(handler, slots=2, tgrpo_judge_rpm=600)
    started = time.monotonic()
    await rig.coordinate(range(21))
    assert len(times) == 21
    assert times[-1] - started >= 2  # 20 gaps of a tenth of a second


async def test_a_429_pauses_every_worker(rig):
    times = []

    async def handler(request, job):
        async def attempt():
            times.append(time.monotonic())
            if len(times) == 1:
                raise ServiceError(Fault.THROTTLED, "slow down", retry_after=1.5)
            return request

        if request.value:
            await until(lambda: rig.server.client.exists(f"tgrpo:limit:judge:{digest('')}"))
        return await paid_call("judge", attempt)

    for _ in range(4):
        rig.worker(handler, slots=1)
    assert await rig.coordinate(range(4)) == [0, 1, 2, 3]
    assert next(later - first for first, later in pairwise(times)) >= 1.5


async def test_the_tool_cache_is_shared_bounded_and_expires(redis_server):
    fetched = []

    async def get(name, fail=False):
        async def fetch():
            fetched.append(name)
            await asyncio.sleep(0.1)
            if fail:
                raise ServiceError(Fault.TRANSIENT, "down")
            return name, 100

        return await SharedCache(broker.connect(redis_server.url)).get(name, fetch, max_entries=2)

    with pytest.raises(ServiceError):
        await get("a", fail=True)
    assert await asyncio.gather(*(get("a") for _ in range(8))) == ["a"] * 8
    assert 0 < redis_server.client.ttl("tgrpo:cache:a") <= 100
    assert [await get(name) for name in "abca"] == list("abca")
    assert fetched == list("aabca")
