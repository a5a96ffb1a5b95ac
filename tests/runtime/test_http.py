"""From a service's bytes to text and JSON."""

import json
import random

import httpx
import pytest

from tgrpo.core.text import valid_text
from tgrpo.runtime.http import Endpoint, Reply


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("declared", "encoding"),
    [("; charset=GBK", "gbk"), ("; charset=utf-16", "utf-16"), ("", "utf-8"), ("; charset=x", "utf-8")],
)
async def test_a_reply_is_read_in_the_charset_that_it_declares(declared, encoding):
    content, headers = '{"error": "余额不足"}'.encode(encoding), {"content-type": f"application/json{declared}"}
    endpoint = Endpoint("A service", settings="", headers={}, timeout=None)
    transport = httpx.MockTransport(lambda _: httpx.Response(400, content=content, headers=headers))
    endpoint._idle.append(httpx.AsyncClient(transport=transport))
    assert (await endpoint.send("http://service.invalid")).json == {"error": "余额不足"}


def test_only_half_a_surrogate_pair_is_replaced():
    draws = random.Random(0)
    for _ in range(2000):
        sent = json.dumps({"text": "".join(draws.choices(["\ud83d", "\ude00", "\\", "ud83d", "é", '"', "한"], k=6))})
        assert Reply(200, {}, sent).json == {"text": valid_text(json.loads(sent)["text"])}, sent
