"""A tool that crashes on one argument, and one that crashes on all."""

import asyncio
import random
import sys
from collections import Counter

import pytest

from tests.conftest import fault_of
from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import ToolCall
from tgrpo.core.settings.config import ToolSettings
from tgrpo.tools.base import ToolContext, Unusable
from tgrpo.tools.crashes import Crash, CrashGuard
from tgrpo.tools.functions import tool_from
from tgrpo.tools.toolbox import Toolbox

pytestmark = pytest.mark.anyio


def using(function, **settings):
    toolbox = Toolbox(ToolContext(ToolSettings(**settings), None, None, None), {"count": tool_from("count", function)})
    return lambda item: toolbox.use(ToolCall("count", item))


@pytest.mark.parametrize(
    ("item", "told"), [("cogs", "KeyError: 'cogs'"), ("exit", "SystemExit: 2"), ("hang", "no answer within 0.5 s")]
)
async def test_a_functions_crash_on_one_argument_costs_only_that_call(item, told, caplog):
    def count(item: str):
        return sys.exit(2) if item == "exit" else asyncio.Event().wait() if item == "hang" else {"bolts": 40}[item]

    use = using(count, timeout_seconds=0.5)
    bad, good = await asyncio.gather(use(item), use("bolts"))
    assert (bad.failed, told in bad.body, good.body) == (True, True, "40")
    assert f"count {item}" in caplog.text


async def test_the_one_call_that_a_continued_run_has_left_does_not_stop_it_again():
    assert (await using(lambda item: {}[item])("cogs")).failed


@pytest.mark.parametrize("has_worked", [False, True])
@pytest.mark.parametrize("items", ["aa", "bc", "abcdefgh"])
async def test_a_function_that_fails_on_every_call_is_an_outage(has_worked, items):
    stock = dict.fromkeys("abcdefgh", 1)
    use = using(lambda item: stock[item])
    if has_worked:
        await use("a")
    stock.clear()
    assert set(await asyncio.gather(*(fault_of(use(item)) for item in items))) == {Fault.TRANSIENT}
    stock |= dict.fromkeys(items, 2)
    assert {(await use(item)).body for item in items} == {"2"}


async def test_what_a_function_calls_an_outage_is_never_told():
    def count(item: str):
        raise ConnectionError("The database is down")

    with pytest.raises(ServiceError, match="The database is down"):
        await using(count)("bolts")


@pytest.mark.parametrize("seed", range(40))
async def test_in_any_order_only_the_calls_that_bring_a_server_down_are_blamed(seed):
    rng, guard, lost, deaths = random.Random(seed), CrashGuard("The server"), Counter(), []

    async def pause(most):
        for _ in range(rng.randrange(most)):
            await asyncio.sleep(0)

    async def call(text):
        async def make():
            life = len(deaths)
            await pause(10)
            if text.startswith("bad") and life == len(deaths):
                deaths.append(text)
            if life != len(deaths):
                lost[text] += 1
                raise Crash("was lost", "")
            return "answered"

        await pause(60)
        try:
            return await guard.run(text, make)
        except Unusable:
            return "blamed"

    await call("first")
    texts = [f"bad {rng.randrange(8)}" if rng.random() < 0.4 else f"good {number}" for number in range(16)]
    outcomes = await asyncio.gather(*map(call, texts))
    assert outcomes == ["blamed" if text.startswith("bad") else "answered" for text in texts]
    assert all(lost[text] <= 1 for text in texts if text.startswith("good"))
