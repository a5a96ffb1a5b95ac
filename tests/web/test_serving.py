"""The HTTP side of `tgrpo serve`, in this process and with an agent that echoes."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

import httpx
import pytest

from tgrpo.agents.endpoint import connections
from tgrpo.agents.endpoint.requests import ModelReply, Refusal
from tgrpo.core.records import Message
from tgrpo.models.tags import in_tags
from tgrpo.web.serving.app import chat_app
from tgrpo.web.serving.requests import read_request

pytestmark = pytest.mark.anyio

ASKED = {"role": "user", "content": "Why?"}
TOOLS = [{"type": "function", "function": {"name": "get_time"}}]
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n"


def read(*messages, **fields):
    return read_request(json.dumps({"messages": messages or [ASKED]} | fields).encode())


@asynccontextmanager
async def serving(key="", answer=None):
    async def prepare(request, question):
        async def work(narrate):
            return ModelReply(
                Message(role="assistant", content=await answer() if answer else question.query), False, 1, 1
            )

        return work

    with socket.create_server(("127.0.0.1", 0)) as listener:
        drain, port = asyncio.Event(), listener.getsockname()[1]
        server = asyncio.create_task(connections.serve_until(drain, chat_app("agent", key, prepare), listener))
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}/v1", trust_env=False, timeout=60) as client:
            yield client, drain
        drain.set()
        await server


async def send(client, content):
    reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
    writer.write(content)
    return reader, writer


async def dropped(reader, writer):
    with suppress(ConnectionError):
        await reader.read()
    writer.close()


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": TOOLS},
        {"tools": TOOLS, "tool_choice": "auto", "parallel_tool_calls": True},
        {"tools": [], "tool_choice": "none", "functions": [], "function_call": "auto"},
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS}}},
        {"top_p": 0, "temperature": 1.5},
        {"temperature": 1e-30, "max_tokens": -1, "max_completion_tokens": 0},
        {"user": "a", "presence_penalty": 0, "stop": [], "n": 1, "seed": -1, "metadata": {}, "reasoning_effort": "low"},
    ],
)
def test_what_clients_send_by_default_is_taken(fields):
    request, question = read(**fields)
    assert (question.query, request.sampling, request.token_limit) == ("Why?", {"temperature": 0, "top_p": 1}, None)


@pytest.mark.parametrize(
    "choice", [{"tool_choice": "required"}, {"tool_choice": TOOLS[0]}, {"function_call": {"name": "a"}}]
)
def test_a_call_that_the_client_requires_is_refused(choice):
    with pytest.raises(Refusal, match=f"Remove `{next(iter(choice))}`"):
        read(tools=TOOLS, **choice)


def test_parts_stay_apart_and_another_models_tool_calls_stay_in_the_history():
    _, question = read(
        ASKED,
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "clock"}}]},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "Noon."}]},
        {"role": "assistant", "content": "It is noon."},
        {"role": "user", "content": [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]},
        {"role": "developer", "content": "Be brief."},
        {"role": "assistant", "content": ""},
    )
    assert [(message.role, message.content) for message in in_tags(question.messages)] == [
        ("system", "Be brief."),
        ("user", "Why?"),
        ("assistant", '<call_tool name="clock">{}</call_tool>\n<tool_output>\nNoon.\n</tool_output>\nIt is noon.'),
        ("user", "one\ntwo"),
    ]


@pytest.mark.parametrize("key", ["", "a-key"])
async def test_a_web_page_is_answered_only_with_the_key(key):
    page = {"Origin": "https://chat.example"}
    wish = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    async with serving(key) as (client, _):
        replies = [await client.options("/chat/completions", headers=page | wish)]
        for given in ("a-key", "wrong"):
            headers = page | {"Authorization": f"Bearer {given}"}
            replies.append(await client.post("/chat/completions", json={"messages": [ASKED]}, headers=headers))
    assert [reply.status_code for reply in replies] == ([200, 200, 401] if key else [405, 403, 403])
    assert {reply.headers.get("access-control-allow-origin") for reply in replies} == {"*" if key else None}
    assert ("authorization" in replies[0].headers.get("access-control-allow-headers", "")) == bool(key)


async def test_stalled_clients_are_dropped_and_a_slow_answer_is_not(monkeypatch, caplog):
    monkeypatch.setattr(connections, "_TICK_SECONDS", 0.05)
    others_are_gone = asyncio.Event()

    async def answer():
        await others_are_gone.wait()
        return "Late."

    async with serving(answer=answer) as (client, _):
        waiting = asyncio.create_task(client.post("/chat/completions", json={"messages": [ASKED]}))
        after_a_whole_one = b"GET /v1/models HTTP/1.1\r\nHost: a\r\n\r\nGET /"
        halves = [b"", b"POST /v1/ch", HEAD % 9 + b"{", HEAD.replace(b"chat", b"no") % 9, after_a_whole_one]
        stalled = [await send(client, half) for half in halves]
        reader, writer = await send(client, HEAD % 10**6)
        dripping = asyncio.create_task(dropped(reader, writer))
        while not (await asyncio.wait([dripping], timeout=0.01))[0]:
            writer.write(b" ")
        for connection in stalled:
            await dropped(*connection)
        others_are_gone.set()
        assert (await waiting).json()["choices"][0]["message"]["content"] == "Late."
    assert "Traceback" not in caplog.text


async def test_a_client_that_never_reads_does_not_keep_the_server_from_ending(monkeypatch):
    monkeypatch.setattr(connections, "_TICK_SECONDS", 0.05)

    async def answer():
        return "a" * 2**24

    async with serving(answer=answer) as (client, _):
        reader, writer = await send(client, HEAD % len(body := json.dumps({"messages": [ASKED]}).encode()) + body)
        assert b"200" in await reader.readline()
    with pytest.raises((asyncio.IncompleteReadError, ConnectionError)):
        await reader.readexactly(2**24)
    writer.close()


async def test_stalled_clients_make_room_and_only_whole_requests_delay_the_end(monkeypatch):
    monkeypatch.setattr(connections, "_TICK_SECONDS", 1000)
    monkeypatch.setattr(connections, "_MOST_CONNECTIONS", 4)
    has_begun, may_end = asyncio.Event(), asyncio.Event()

    async def answer():
        has_begun.set()
        await may_end.wait()
        return "Whole."

    async with serving(answer=answer) as (client, drain):
        stalled = [await send(client, HEAD % 9) for _ in range(10)]
        waiting = asyncio.create_task(client.post("/chat/completions", json={"messages": [ASKED]}))
        await has_begun.wait()
        await dropped(*stalled[0])
        drain.set()
        for connection in stalled:
            await dropped(*connection)
        may_end.set()
        assert (await waiting).json()["choices"][0]["message"]["content"] == "Whole."
