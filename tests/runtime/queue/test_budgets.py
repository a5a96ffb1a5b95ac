"""A budget holds, and spend is counted truly, whatever becomes of Redis or of the coordinator."""

import asyncio
import re

import pytest

from tests.runtime.queue.rig import until
from tgrpo.cli.lifecycle import how_to_continue
from tgrpo.core.errors import Halted, Stopped
from tgrpo.core.schema import Usage
from tgrpo.runtime.budget import Shortfall
from tgrpo.runtime.calls import paid_call, record
from tgrpo.runtime.queue.dispatcher import Dispatcher
from tgrpo.runtime.queue.leases import Leases
from tgrpo.runtime.queue.payloads import Unpacker

pytestmark = pytest.mark.anyio
CALL = Usage(calls=1, input_tokens=90, output_tokens=10)


def three_workers(rig, at_call=lambda number: None):
    async def handler(request, job):
        async def attempt():
            rig.started[request.value] += 1
            at_call(rig.started.total())
            await asyncio.sleep(0.002 * (request.value % 7))
            await rig.release.wait()
            record("judge", CALL)
            return request

        return await paid_call("judge", attempt, CALL)

    for _ in range(3):
        rig.worker(handler, slots=8)


@pytest.mark.parametrize(
    ("budget", "moments", "restarts"),
    [
        ({"max_calls": 150}, [140], True),
        ({"max_tokens": 15_000}, [60, 149], False),
        ({"max_calls": 150}, [150], True),
        pytest.param({"max_calls": 150}, [1, 2, 30, 31, 100], False, marks=pytest.mark.slow),
    ],
)
async def test_a_budget_holds_when_redis_loses_its_data(rig, budget, moments, restarts):
    lose = rig.server.restart_empty if restarts else rig.server.client.flushall
    three_workers(rig, lambda number: number in moments and lose())
    with pytest.raises(Halted, match=r"(150|15,000) of budget"):
        await rig.coordinate(range(400), budget=budget)
    assert rig.started.total() == rig.journal.spend()["judge"].calls == 150


async def test_without_a_budget_a_lost_report_is_still_counted(rig):
    three_workers(rig, lambda number: number == 40 and rig.server.client.flushall())
    await rig.coordinate(range(60))
    assert rig.started.total() == rig.journal.spend()["judge"].calls


async def test_a_continued_run_counts_the_calls_of_a_killed_coordinator(rig, monkeypatch):
    three_workers(rig)
    rig.release.clear()
    killed = rig.coordinate(range(100), budget={"max_calls": 30}, lease_seconds=4)
    await until(lambda: rig.started.total() == 24 and rig.server.client.hlen("tgrpo:run:run:recount") == 4)
    with monkeypatch.context() as patch:
        patch.setattr(Dispatcher, "_drain", lambda _: asyncio.sleep(0))
        killed.cancel()
        await asyncio.wait([killed])
    session = rig.server.client.get("tgrpo:run:run:alive")
    continued = rig.coordinate(range(100), budget={"max_calls": 30})
    await until(lambda: rig.server.client.get("tgrpo:run:run:alive") not in (None, session))
    rig.release.set()
    with pytest.raises(Halted, match="30 of budget"):
        await continued
    assert rig.started.total() == rig.journal.spend()["judge"].calls == 30


@pytest.mark.parametrize("setting", ["max_calls", "max_tokens", "max_cost"])
def test_as_much_again_is_the_same_amount_each_time(setting):
    limit, used = 100, 0
    for _ in range(4):
        stop = Shortfall(setting, limit, limit - 3, 5, used, has_advanced=True).for_a_run()
        used, limit = limit - 3, float(stop.assignment.partition("=")[2])
        assert (limit - used, stop.effect[:23]) == (100, "with as much again (100")
    stop = Shortfall(setting, 100, 97, 5, 0, has_advanced=True).for_a_command()
    assert (stop.assignment, stop.effect[:23]) == (f"budget.{setting}=100", "with as much again (100")


def test_a_budget_that_can_finish_nothing_is_raised():
    too_small = Shortfall("max_tokens", 100, 0, 400, 0, has_advanced=False)
    assert too_small.for_a_command().assignment == too_small.for_a_run().assignment == "budget.max_tokens=800"
    assert Shortfall("max_calls", 1, 1, 1, 0, has_advanced=False).for_a_command().assignment == "budget.max_calls=2"


def test_the_printed_command_names_a_setting_once(monkeypatch):
    monkeypatch.setattr("sys.argv", ["tgrpo", "ask", "--set", "a.b=1", "--set=a.b=2", "--set", "a.c=3", "--", "-x"])
    assert how_to_continue(Halted("", "a.b=4", "")).endswith("tgrpo ask --set a.c=3 --set a.b=4 -- -x")


@pytest.mark.parametrize(("owner", "method"), [(Leases, "claim"), (Unpacker, "unpack")])
async def test_an_error_while_a_worker_accepts_a_delivery_is_shown(rig, monkeypatch, owner, method):
    monkeypatch.setattr(owner, method, lambda *_: {}["a missing part"])
    rig.worker()
    with pytest.raises(Stopped, match=re.escape("hit KeyError: 'a missing part'")):
        await rig.coordinate([1, 2])


async def test_a_restricted_redis_user_can_work(rig):
    rules = "on >secret ~tgrpo:* ~arq:* +@all -@dangerous -@admin -@pubsub -info -client"
    rig.server.client.execute_command("ACL SETUSER limited", *rules.split())
    rig.server.url = rig.server.url.replace("//", "//limited:secret@")
    rig.worker()
    assert await rig.coordinate([2, 3], budget={"max_calls": 5}, text="long " * 100_000) == [4, 9]
