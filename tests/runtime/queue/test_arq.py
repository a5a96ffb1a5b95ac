"""Each internal of arq that the broker's docstring lists, checked against a plain arq worker."""

import asyncio
import logging
import time

import orjson
import pytest
from arq.constants import in_progress_key_prefix, job_key_prefix
from arq.worker import Worker, func

from tests.runtime.queue.rig import count_calls, until
from tgrpo.runtime.queue import broker
from tgrpo.runtime.queue.wire import Delivery

pytestmark = pytest.mark.anyio
DELIVERY, QUEUE = Delivery("one", "run", 2, [["key", "kind", None]]), broker.queue_name("worker")


async def test_we_store_a_job_as_arq_does(redis_server):
    redis, client = broker.connect(redis_server.url), redis_server.client
    redis.job_serializer = orjson.dumps
    await redis.enqueue_job("deliver", DELIVERY, _job_id="theirs", _queue_name=QUEUE)
    assert set(client.keys()) == {QUEUE.encode(), f"{job_key_prefix}theirs".encode()}
    broker.enqueue(pipeline := redis.pipeline(), "worker", DELIVERY)
    await pipeline.execute()

    ours, theirs = (client.get(job_key_prefix + name) for name in ("one", "theirs"))
    assert orjson.loads(ours) | {"et": 0} == orjson.loads(theirs) | {"et": 0}  # but for the time
    assert broker._deserialize(theirs)["a"] == [DELIVERY]
    assert client.zscore(QUEUE, "one") < client.zscore(QUEUE, "theirs") == pytest.approx(time.time() * 1000, rel=1e-4)


async def test_a_poll_starts_due_jobs_and_keeps_the_records_that_we_read(redis_server, monkeypatch, caplog):
    redis, client, release = broker.connect(redis_server.url), redis_server.client, asyncio.Event()

    async def wait(ctx):
        await release.wait()

    worker = Worker([func(wait, name="wait")], queue_name=QUEUE, redis_pool=redis, handle_signals=False)
    worker.in_progress_timeout_s, beats = 123_456, count_calls(monkeypatch, worker, "heart_beat")
    await redis.enqueue_job("wait", _job_id="one", _queue_name=QUEUE)
    with caplog.at_level(logging.INFO, "arq"):
        await worker._poll_iteration()
        assert (list(worker.tasks), worker.job_counter, len(beats)) == (["one"], 1, 1)
        assert 123_000 < client.ttl(f"{in_progress_key_prefix}one") <= 123_456
        assert client.zscore(QUEUE, "one")
        release.set()
        await until(lambda: worker.tasks["one"].done() and not worker.job_counter)
    assert client.zscore(QUEUE, "one") is None
    assert {record.name for record in caplog.records if record.name.startswith("arq")} == {"arq.worker"}
