"""`tgrpo serve`, through the official OpenAI client, and `tgrpo ask` on a file."""

import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import openai
import openpyxl
import pytest

from tests.conftest import file_with
from tests.harness import TGRPO, settings, wait_until
from tests.standin import MODEL
from tests.standin.world import refusal

KEY = "a-key-for-clients"
ASKED = [{"role": "user", "content": "Why?"}]


def serve(workspace, *arguments, **variables):
    process = workspace.start("serve", "--port", 0, *arguments, **variables)
    found = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/v1", process.err) or process.poll() is not None)
    assert process.poll() is None, process.err
    return process, found[0]


def test_the_official_client_gets_answers_streams_and_errors(hosted, standin):
    turn = standin.trio._turn
    standin.trio._turn = lambda calls, rng: (
        turn(calls, rng) if not calls else f"Hm.</think><answer>{standin.trio.reply('', rng)}</answer>"
    )
    quick = settings(pipeline__retry_wait_seconds=0.01, rollout__max_total_tokens=6000)
    process, url = serve(hosted, "--base-model", MODEL, *quick, TGRPO_SERVE_API_KEY=KEY)
    client = openai.OpenAI(base_url=url, api_key=KEY, max_retries=0)

    def ask(messages=ASKED, **fields):
        return client.chat.completions.create(model="any", messages=messages, **fields)

    assert [model.id for model in client.models.list()] == ["recipe"]
    whole = ask()
    answer = whole.choices[0].message.content
    assert (answer.startswith("[[q="), whole.choices[0].finish_reason) == (True, "stop")
    assert standin.world.calls["search"]

    *chunks, last = ask(stream=True, stream_options={"include_usage": True})
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert ("".join(delta.content or "" for delta in deltas), last.usage) == (answer, whole.usage)
    assert deltas[1].reasoning_content.startswith("Searching: ")
    offered = [{"type": "function", "function": {"name": "get_time", "parameters": {}}}]
    assert ask(tools=offered, top_p=0, temperature=1, max_tokens=-1).choices[0].message.content == answer
    short = ask(max_tokens=3).choices[0]
    assert (answer.startswith(short.message.content), short.finish_reason) == (True, "length")

    standin.world.latency["first_token"] = 0.3
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(
            lambda n: ask([{"role": "user", "content": f"Why {n}?"}]).choices[0].message.content, range(6)
        )
        assert len(set(answers)) == 6
    assert standin.world.peak["sample"] > 1
    standin.world.latency["first_token"] = 0

    def body(**fields):
        return json.dumps({"messages": ASKED} | fields).encode()

    for content, status in [
        (b"{", 400),
        (b"\xff", 400),
        (b"[" * 100_000, 400),
        (body(messages=[]), 400),
        (body(messages=[{"role": "tool", "content": "a"}]), 400),
        (body(messages=[{"role": "user", "content": [{"type": "image_url"}]}]), 400),
        (body(messages=[{"role": "user", "content": "word " * 7000}]), 400),
        (body(temperature="hot"), 400),
        (body(n=2), 400),
        (b" " * 2**21, 413),
    ]:
        reply = httpx.post(f"{url}/chat/completions", content=content, headers=client.auth_headers, trust_env=False)
        assert (reply.status_code, set(reply.json()["error"])) == (status, {"message", "type", "param", "code"})
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="any", input="a")
    standin.world.intercept["search"] = lambda _: refusal(503)
    with pytest.raises(openai.InternalServerError):
        ask()
    with pytest.raises(openai.APIError, match="503"):
        list(ask(stream=True))
    standin.world.intercept.clear()
    assert ask().choices[0].message.content == answer

    assert "Choose another --port" in hosted.run("serve", "--port", httpx.URL(url).port, status=2).err
    process.send_signal(signal.SIGTERM)
    assert KEY not in process.ends_with(0).err
    assert "Traceback" not in process.err


@pytest.mark.slow
def test_more_stalled_clients_than_open_files_lock_nobody_out(hosted, standin):
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *TGRPO]
    process, url = serve(hosted, "--base-model", MODEL, program=limited)
    halves = [
        b"",
        b"POST /v1/chat/comp",
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{",
    ]
    with ExitStack() as stack:

        def stall(count):
            for number in range(count):
                client = stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port), 60))
                with suppress(ConnectionError):
                    client.sendall(halves[number % 3])
                yield client

        clients = list(stall(400))
        assert httpx.post(f"{url}/chat/completions", json={"messages": ASKED}, trust_env=False, timeout=60).is_success
        for client in clients:
            with suppress(ConnectionError):
                assert client.recv(1) == b""
        list(stall(30))
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.ends_with(0, seconds=60).err


def test_a_file_of_questions_is_answered_once(hosted, standin):
    file = file_with("asked.csv", "Question;Team;Answer\n=Why?;Sales;So\nHow?;;")
    rows = [json.loads(line) for line in hosted.run("ask", file, "--base-model", MODEL).out.splitlines()]
    calls = standin.world.calls.copy()
    hosted.run("ask", "--file", file, "--base-model", MODEL, "--output", "answers.xlsx")
    assert standin.world.calls["sample"] == calls["sample"]
    header, first, _ = openpyxl.load_workbook(Path("answers.xlsx")).active.values
    written = dict(zip(header, first, strict=True))
    assert (written["question"], written["answer"], written["team"]) == ("=Why?", rows[0]["answer"], "Sales")
