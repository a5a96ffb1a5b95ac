"""Tournaments for other trainers: `tgrpo serve --rank`, and `tgrpo.Ranker`."""

import asyncio
import json
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import httpx
import psutil
import pytest

import tgrpo
from tests.api.test_python import group
from tests.api.test_serve import KEY, serve
from tests.harness import settings, wait_until, write_jsonl
from tests.standin.world import refusal
from tgrpo.core.settings.config import Config
from tgrpo.rewards.judging.ranking import Ranking
from tgrpo.runtime.spec import RunSpec
from tgrpo.web.serving import ranking


def client_for(url, key=KEY):
    limits = httpx.Limits(max_connections=None)
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120, limits=limits)


@pytest.mark.slow
def test_200_clients_at_once_get_the_lines_of_rank(hosted, standin):
    groups = [group(f"g{n}", [(n * k) % 5 - 2 for k in range(2 + n % 4)]) for n in range(200)]
    elo = settings(reward__schedule="elo")  # its pairings are drawn at random
    lines = hosted.run(
        "rank", write_jsonl("groups.jsonl", groups), *elo, XDG_CACHE_HOME=str(hosted.folder / "apart")
    ).out
    standin.world.latency["judge"] = 0.05
    with client_for(serve(hosted, "--rank", "--api-key", KEY, *elo)[1]) as client, ThreadPoolExecutor(200) as pool:
        replies = list(pool.map(lambda each: client.post("/rank", json=each).json(), groups))
    assert replies == [json.loads(line) | {"id": "0"} for line in lines.splitlines()]


def test_one_callers_failure_is_not_anothers_and_a_group_past_the_budget_is_turned_away(hosted, standin):
    standin.world.intercept["judge"] = lambda request: refusal(400) if b"poison" in request.body else None
    quick = settings(pipeline__retry_wait_seconds=0.01, budget__max_calls=60)
    server, url = serve(hosted, "--rank", *quick, TGRPO_SERVE_API_KEY=KEY)
    with client_for(url) as client, client_for(url, "wrong") as stranger, ThreadPoolExecutor(8) as pool:
        assert stranger.post("/rank", json=group()).status_code == 401
        asked = [group("poison"), group("a"), {"query": "One?", "answers": ["Only."]}, [group()], group("b")]
        replies = list(pool.map(lambda each: client.post("/rank", json=each), asked))
        assert [reply.status_code for reply in replies] == [503, 200, 400, 400, 200]
        assert replies[1].json()["rewards"] == [0, 1, 0.5]
        assert '"answers" must hold 2 to 64' in replies[2].json()["error"]["message"]
        assert client.post("/rank", content=b"{").status_code == 400
        assert client.post("/rank", content=b" " * 2**24 + b"{}").status_code == 413
        assert "Use POST /v1/rank." in client.get("/rank").text

        assert client.post("/rank", json=group("large", range(12))).status_code == 402
        statuses = [client.post("/rank", json=group(f"n{n}", range(6))).status_code for n in range(5)]
        assert (statuses[0], statuses[-2:], standin.world.calls["judge"] <= 60) == (200, [402, 402], True)
        assert client.post("/rank", json=group("a", (0, 9))).status_code == 200
        assert client.get(url.replace("/v1", "/health")).status_code == 200
    server.send_signal(signal.SIGTERM)
    assert KEY not in server.ends_with(0).err


@pytest.mark.slow
def test_a_caller_that_leaves_takes_nothing_from_one_that_asked_the_same(hosted, standin):
    standin.world.latency["judge"] = 2
    server, url = serve(hosted, "--rank")
    with client_for(url) as client, ThreadPoolExecutor(1) as pool:
        patient = pool.submit(client.post, "/rank", json=group())
        with pytest.raises(httpx.ReadTimeout):
            client.post("/rank", json=group(), timeout=0.7)
        wait_until(lambda: standin.world.live["judge"] or patient.done())
        server.send_signal(signal.SIGTERM)
        assert (patient.result().json()["rewards"], standin.world.calls["judge"]) == ([0, 1, 0.5], 3)
    server.ends_with(0)


def test_a_server_for_other_machines_needs_a_key(hosted):
    assert "TGRPO_SERVE_API_KEY" in hosted.run("serve", "--rank", "--host", "0.0.0.0", status=2).err


@pytest.mark.anyio
async def test_a_caller_is_told_to_come_back_when_too_many_wait(monkeypatch):
    class Slow:
        spend = MappingProxyType({})

        async def rank_quietly(self, groups):
            await go_on.wait()
            return [Ranking([0, 1], [-1, 1], [], None, 1)]

    monkeypatch.setattr(ranking, "MOST_IN_HAND", 2)
    go_on, config = asyncio.Event(), Config(judge={"backend": "jev"})
    transport = httpx.ASGITransport(ranking.RankingService(Slow(), RunSpec(config=config), "").app())
    async with httpx.AsyncClient(transport=transport, base_url="http://here/v1") as client:
        calls = [asyncio.create_task(client.post("/rank", json=group())) for _ in range(3)]
        assert (await next(asyncio.as_completed(calls))).status_code == 429
        go_on.set()
        assert sorted(reply.status_code for reply in await asyncio.gather(*calls)) == [200, 200, 429]
        assert (await client.post("/rank", json=group())).status_code == 200


def test_a_ranker_stays_warm_for_texts_and_messages_and_leaves_no_process(in_process, standin):
    def redis_processes():
        return [child.pid for child in psutil.Process().children(recursive=True) if "redis" in child.name()]

    others = redis_processes()
    as_messages = group("m") | {"answers": [[{"role": "assistant", "content": a}] for a in group("m")["answers"]]}
    with tgrpo.Ranker() as ranker:
        assert ranker.rank([group()])[0].rewards == [0, 1, 0.5]
        own = redis_processes()
        with pytest.raises(tgrpo.InputError, match=r"groups\[1\]"):
            ranker.rank([group("never"), {"query": "No answers?"}])
        assert ranker.rank([as_messages])[0].answers == group("m")["answers"]
        assert (redis_processes(), len(own), standin.world.calls["judge"]) == (own, len(others) + 1, 6)
    assert redis_processes() == others


@pytest.mark.anyio
async def test_an_async_ranker_is_shared_by_tasks_and_can_be_pickled(in_process, standin):
    before = asyncio.all_tasks()
    async with pickle.loads(pickle.dumps(tgrpo.aio.Ranker(settings={"reward.both_orders": True}))) as ranker:
        rankings = await asyncio.gather(*(ranker.rank([group(name)]) for name in "aab"))
    assert [each.rewards for (each,) in rankings] == [[0, 1, 0.5]] * 3
    assert (standin.world.calls["judge"], asyncio.all_tasks()) == (12, before)
