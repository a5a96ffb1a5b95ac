"""The queue under load: long texts, a full Redis, providers' limits, budgets and shared workers."""

import asyncio
import random
from array import array
from collections import Counter

import orjson
import pytest

from tests.runtime.queue.rig import SQUARE, Number, until
from tgrpo.core.errors import Fault, Halted, Outage, ServiceError, Stopped
from tgrpo.core.schema import Floats, Record, Tokens, Usage
from tgrpo.runtime.calls import Timing, paid_call, record
from tgrpo.runtime.queue import broker
from tgrpo.runtime.queue.payloads import PIECE_BYTES, Packer, Unpacker
from tgrpo.runtime.queue.pending import Pending, Route
from tgrpo.runtime.queue.routing import Router
from tgrpo.runtime.queue.standings import Standings
from tgrpo.runtime.queue.wire import WorkerInfo

pytestmark = pytest.mark.anyio


class Load(Record):
    texts: dict[str, list[str]]
    tokens: Tokens
    rows: list[Floats]


@pytest.mark.parametrize("seed", range(8))
async def test_any_request_arrives_whole_in_small_pieces_and_leaves_nothing_behind(redis_server, seed):
    draws, redis = random.Random(seed), broker.connect(redis_server.url)

    def size():
        return draws.choice((0, 1, 127, 128, 1023, 1024, 5000, PIECE_BYTES // 3, PIECE_BYTES))

    def text():
        return "".join(draws.choices('a"\\\n月😀', k=20)) * (size() // 20)

    request = Load(
        texts={str(n): [text(), "short " * 150 * draws.randint(0, 1)] * draws.choice((1, 60)) for n in range(3)},
        tokens=range(size()),
        rows=[array("d", [draws.random()]) * size() for _ in range(2)],
    )
    progress, packer = {"so far": text()}, Packer(redis, "run")
    payload = packer.pack(request, orjson.dumps(progress))
    await packer.upload([payload])
    (content,) = await Unpacker(redis).unpack("run", [orjson.loads(payload.json)])
    assert (Load.model_validate(content[0]), content[1]) == (request, progress)
    assert all(redis_server.client.strlen(key) <= PIECE_BYTES for key in redis_server.client.scan_iter())
    packer.release(payload)
    packer.shrink(0)
    await packer.sweep()
    assert not redis_server.client.keys()


async def test_a_text_goes_to_redis_once_and_only_what_workers_can_take_is_sent(rig):
    rig.release.clear()
    rig.worker(slots=4)
    run = rig.coordinate(range(300), text="x" * 500_000)
    await until(lambda: len(rig.started) == 4)
    assert len(rig.server.client.keys("tgrpo:run:run:lease:*")) == 8
    rig.release.set()
    assert len(await run) == 300
    assert rig.server.client.info()["total_net_input_bytes"] < 10 * 500_000


async def test_a_text_that_redis_has_lost_is_sent_again(rig, monkeypatch):
    unpack, lost = Unpacker.unpack, []

    async def after_a_loss(self, run, payloads):
        if not lost:
            lost.append(rig.server.client.delete(*rig.server.client.keys("*:piece:*")))
        return await unpack(self, run, payloads)

    monkeypatch.setattr(Unpacker, "unpack", after_a_loss)
    rig.worker()
    assert (await rig.coordinate(range(5), text="x" * 5000), lost) == ([0, 1, 4, 9, 16], [1])
    assert set(rig.started.values()) == {1}


async def test_a_redis_that_is_too_small_is_named_with_its_fix_and_without_the_texts(rig):
    rig.worker()
    rig.server.client.config_set("maxmemory", rig.server.client.info()["used_memory"] + 2**22)
    with pytest.raises(Stopped, match=r"Redis is full\. Raise its maxmemory") as stop:
        await rig.coordinate([1], text="secret " * 2**21, patience_seconds=1)
    assert "secret" not in str(stop.value)
    rig.server.client.config_set("maxmemory", 0)
    assert await rig.coordinate([1], text="secret " * 2**21) == [1]


class Provider:
    """Takes so many calls at once, and sends a 429 without Retry-After to the rest."""

    def __init__(self, capacity):
        self.capacity, self.live, self.refused, self.peaks = capacity, 0, 0, Counter()

    async def handler(self, request, job):
        async def attempt():
            if self.live >= self.capacity:
                self.refused += 1
                raise ServiceError(Fault.THROTTLED, "too many")
            self.live += 1
            self.peaks[self.capacity] = max(self.peaks[self.capacity], self.live)
            await asyncio.sleep(0.1)
            self.live -= 1
            return request

        return await paid_call("judge", attempt)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.slow
async def test_workers_find_a_providers_limit_and_follow_it_and_no_429_fails_a_job(rig, workers):
    provider, deliveries = Provider(3), Counter()

    async def handler(request, job):
        deliveries[request.value] += 1
        if request.value == 100:
            provider.capacity = 12
        return await provider.handler(request, job)

    for _ in range(workers):
        rig.worker(handler, slots=16)
    assert await rig.coordinate(range(400), lease_seconds=8) == list(range(400))
    assert (provider.peaks, set(deliveries.values())) == ({3: 3, 12: 12}, {1})
    assert provider.refused < 150


@pytest.mark.slow
async def test_a_provider_that_accepts_nothing_stops_the_run_after_its_patience(rig):
    rig.worker(Provider(0).handler)
    with pytest.raises(Outage, match=r"patience_seconds.*too many"):
        await rig.coordinate(range(3), patience_seconds=1)


async def test_one_endpoints_retry_after_does_not_pause_another(rig):
    refused, answered = asyncio.Event(), asyncio.Event()

    async def handler(request, job):
        async def attempt():
            if not request.value:
                refused.set()
                raise ServiceError(Fault.THROTTLED, "later", retry_after=500)
            answered.set()
            return request

        if request.value:
            await until(lambda: rig.server.client.keys("tgrpo:limit:judge:????????????????"))
        return await paid_call("judge", attempt, endpoint=request.value)

    rig.worker(handler)
    rig.coordinate([0, 1])
    await until(answered.is_set)
    assert refused.is_set()


@pytest.mark.parametrize("workers", [1, 4])
async def test_a_token_budget_holds_with_many_calls_at_once_and_its_suggestion_goes_on(rig, workers):
    async def handler(request, job):
        async def attempt():
            rig.started[request.value] += 1
            await asyncio.sleep(0.05)
            record("judge", Usage(calls=1, input_tokens=9000, output_tokens=10))
            return request

        return await paid_call("judge", attempt, Usage(calls=1, input_tokens=10_000, output_tokens=4000))

    for _ in range(workers):
        rig.worker(handler, slots=32)
    with pytest.raises(Halted, match=r"45,050 of budget\.max_tokens = 50,000") as halt:
        await rig.coordinate(range(100), budget={"max_tokens": 50_000})
    assert rig.started.total() == 5
    with pytest.raises(Halted):
        await rig.coordinate(range(100), budget={"max_tokens": int(halt.value.assignment.partition("=")[2])})
    assert rig.started.total() == len(rig.started) == 10


async def test_a_small_run_takes_its_turn_beside_a_large_one(rig):
    order = []

    async def handler(request, job):
        order.append(request.value)
        await rig.release.wait()
        await asyncio.sleep(0.01)
        return request

    rig.release.clear()
    rig.worker(handler, slots=8)
    large = rig.coordinate(range(100), run="large")
    await until(lambda: len(order) == 8)
    small = rig.coordinate([-1], run="small")
    await until(lambda: rig.server.client.keys("tgrpo:run:small:lease:*"))
    await until(lambda: "small" in rig.workers[0]._semaphore._waiters)
    rig.release.set()
    await asyncio.gather(large, small)
    assert order.index(-1) <= 9


async def test_a_job_goes_only_to_a_worker_that_can_serve_it(rig, monkeypatch):
    monkeypatch.setitem(vars(SQUARE), "needs", ("evaluator",))

    async def wrong(request, job):
        raise AssertionError

    for _ in range(2):
        rig.worker(wrong, capabilities={"variables": []})
    with pytest.raises(Stopped, match=r"No judge worker can serve this run.*JUDGE_API_KEY is not set"):
        await rig.coordinate([1], patience_seconds=0)
    rig.worker(capabilities={"variables": ["RACE_JUDGE_API_KEY"]})
    assert await rig.coordinate(range(100)) == [n * n for n in range(100)]


def test_a_sticky_job_returns_to_its_worker_unless_it_failed_there():
    router, route = Router(lambda *_: [], Standings(Timing())), Route("update", "trainer", is_sticky=True)

    def meet(**busy):
        cards = (WorkerInfo(id=n, role="trainer", slots=4, busy=busy[n], throttled={}, capabilities={}) for n in busy)
        router.meet(list(cards))

    def goes_to(failed_at=""):
        router.add(pending := Pending(0, "job", route, Number(value=0), failed_at={failed_at} - {""}))
        (worker,) = router.assign()
        router.release(pending)
        return worker

    meet(a=2, b=0)
    assert goes_to() == "b"
    meet(a=0, b=3)
    assert (goes_to(), goes_to(failed_at="b"), goes_to()) == ("b", "a", "a")
