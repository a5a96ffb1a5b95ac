"""Retries, pauses and refused parameters in the HTTP and chat clients, seen through a judge."""

from email.utils import formatdate
from time import time

import pytest

from tests.conftest import BETTER, QUESTION, WORSE, fault_of
from tests.standin import Answer
from tests.standin.world import refusal
from tgrpo.core.errors import Fault
from tgrpo.runtime.http import Reply

pytestmark = pytest.mark.anyio


async def test_a_429_pauses_and_spends_no_retry(standin, judge, meter):
    standin.world.script["judge"] += [refusal(429, retry_after=30)] * 5 + [refusal(503)] * 3
    assert (await judge("jev").compare(QUESTION, WORSE, BETTER)).winner == 1
    assert (meter.pauses, meter.usage["judge"].calls, meter.usage["judge"].errors) == ([30] * 5, 1, 8)


async def test_a_503_waits_for_retry_after(standin, judge):
    standin.world.script["judge"].append(refusal(503, retry_after_ms=200))
    await judge("jev").compare(QUESTION, WORSE, BETTER)
    first, second = standin.world.requests["judge"]
    assert second.time - first.time >= 0.2


def test_the_forms_of_retry_after():
    assert Reply(429, {"retry-after-ms": "250", "retry-after": "9"}, "").retry_after == 0.25
    assert Reply(429, {"retry-after": formatdate(time() + 100, usegmt=True)}, "").retry_after == pytest.approx(
        100, abs=9
    )
    assert Reply(429, {}, '{"retryAfter": 7}').retry_after == 7
    assert Reply(429, {"retry-after": "soon"}, "<html>").retry_after is None


async def test_parameters_that_a_server_refuses_are_dropped(standin, judge):
    standin.world.intercept["judge"] = lambda r: "logprobs" in r.json and refusal(400, message="logprobs unsupported")
    chat = judge("chat")
    assert [(await chat.compare(QUESTION, WORSE, BETTER)).p_first for _ in range(2)] == [None, None]
    assert len(standin.world.requests["judge"]) == 3


async def test_an_error_that_echoes_the_request_changes_no_later_one(standin, judge):
    standin.world.intercept["judge"] = lambda request: (
        b"bad" in request.body and Answer({"temperature": 0, "logprobs": True}, 422)
    )
    chat = judge("chat")
    assert await fault_of(chat.compare(QUESTION, "bad", "b")) is Fault.REJECTED
    assert (await chat.compare(QUESTION, WORSE, BETTER)).p_first is not None
    assert standin.world.requests["judge"][-1].json["temperature"] == 0
