"""MCP servers as tools, with real server processes."""

import asyncio
import json
import os
import socket
import sqlite3
import sys
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.conftest import file_with
from tests.harness import read_jsonl, train, wait_until
from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import ToolCall
from tgrpo.core.settings.config import Config, ToolSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.runtime.closing import closing_clients
from tgrpo.tools.mcp.servers import McpServers
from tgrpo.tools.toolbox import make_toolbox

pytestmark = pytest.mark.anyio

SERVER = str(Path(__file__).with_name("stock_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER], "env": {"STOCK_TOKEN": "${SECRET}"}}


def configure(entry, name="mcp.json"):
    Path(name).parent.mkdir(exist_ok=True)
    return file_with(name, json.dumps({"mcpServers": {"Stock": entry}}))


def calls_in(file):
    return [line.split() for line in Path(file).read_text().splitlines()] if Path(file).exists() else []


@asynccontextmanager
async def tools_of(entry, **settings):
    os.environ["SECRET"] = "hunter2-hunter2"
    configure(entry)
    async with closing_clients():
        servers = McpServers(Environment())
        definitions = await servers.describe(ToolSettings(extra="stock"))
        config = Config(tools={"extra": "stock", "definitions": definitions, "max_result_chars": 200, **settings})
        yield make_toolbox(config, Environment(), servers)


async def test_the_policy_sees_its_own_faults_and_never_the_servers():
    async with tools_of(STDIO, timeout_seconds=3) as tools:
        for name, argument, shown, failed in [
            ("count", "bolts", "40 bolts [hidden]", False),
            ("count", '{"item": "nuts", "shelf": 2}', "80 nuts", False),
            ("count", '{"item": "nuts", "shelf": "top"}', "shelf: 'top' is not of type 'integer'", True),
            ("count", "cogs", "no such item", True),
            ("shelves", "{}", '{"shelf":2}', False),
            ("stock_google_search", "{}", "< /tool_output>", False),
        ]:
            seen = await tools.use(ToolCall(name, argument))
            assert (shown in seen.body, seen.failed, len(seen.body) <= 200) == (True, failed, True), seen
        assert "result" not in (await tools.use(ToolCall("shelves", "{}"))).body
        for fault in ("die", "hang"):
            file_with(fault, "")
            assert (await tools.use(ToolCall("count", "bolts"))).body.startswith("40 bolts")
    started = {int(process) for process, _ in calls_in("calls")}
    assert (len(started), any(map(psutil.pid_exists, started))) == (3, False)


async def test_an_argument_on_which_the_server_exits_costs_only_its_call(caplog):
    async with tools_of(STDIO) as tools:

        async def count(item):
            return await tools.use(ToolCall("count", item))

        await count("bolts")
        neighbour = asyncio.create_task(count("slow"))
        await asyncio.to_thread(wait_until, lambda: len(calls_in("calls")) == 2)
        told = [*await asyncio.gather(count("poison"), count("poison")), await count("poison")]
        assert all(seen.failed and "server's exit" in seen.body for seen in told)
        assert (await neighbour).body.startswith("40 slow")
    made = Counter(item for _, item in calls_in("calls"))
    assert (made["bolts"], made["slow"], made["poison"] <= 3) == (1, 2, True)
    assert 'count {"item": "poison"}' in caplog.text


def calls_count(standin, item):
    standin.trio._turn = lambda calls, rng: (
        f"Hm.</think><answer>{standin.trio.reply(None, rng)}</answer>"
        if calls
        else f'Hm.</think><call_tool name="count">{item()}</call_tool>'
    )


@pytest.mark.slow
def test_a_run_stops_for_a_server_that_always_exits_and_not_for_one_argument(hosted, standin):
    configure({"command": sys.executable, "args": [SERVER]})
    items = iter(["poison", *(f"item{number}" for number in range(100))])
    calls_count(standin, lambda: next(items))
    broken = file_with("broken", "")
    said = hosted.run(*train(steps=1, tools__extra="stock", pipeline__patience_seconds=5), status=3).err
    assert "The MCP server stock fails on every call" in said
    broken.unlink()
    hosted.run(*train(steps=1, tools__extra="stock", tools__timeout_seconds=90))
    lines = read_jsonl(hosted.run_folder() / "rollout-step-1.jsonl")
    failed = [line["transcript"] for line in lines if "Error:" in line["transcript"]]
    assert (len(lines), ["poison" in transcript for transcript in failed]) == (8, [True])


async def test_an_http_server_is_waited_for(keyless):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def start():
        def answers():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        process = keyless.start(SERVER, port, program=[sys.executable])
        wait_until(answers)
        return process

    server = start()
    async with tools_of({"type": "http", "url": f"http://127.0.0.1:{port}/mcp"}) as tools:
        assert (await tools.use(ToolCall("count", "bolts"))).body == "40 bolts"
        server.kill()
        server.wait()
        with pytest.raises(ServiceError) as error:
            await tools.use(ToolCall("count", "bolts"))
        assert (error.value.fault, str(port) in str(error.value)) == (Fault.TRANSIENT, False)
        start()
        assert (await tools.use(ToolCall("count", "nuts"))).body == "40 nuts"


def test_a_server_that_is_unknown_or_does_not_start_is_refused_before_any_spend(hosted, standin):
    configure({"command": sys.executable, "args": ["-c", "exit('no database')"]})
    assert "Did you mean stock?" in hosted.run(*train(tools__extra="stok"), status=2).err
    said = hosted.run(*train(tools__extra="stock"), status=2).err
    assert "The MCP server stock failed" in said
    assert "no database" in said
    assert not standin.world.calls


@pytest.mark.slow
def test_killing_a_workers_server_in_a_step_changes_no_reward(hosted, standin, redis_server):
    """Only the worker has the file. The third run caches, so it makes the one distinct call once."""
    calls_count(standin, lambda: "bolts")
    file = configure(STDIO, "elsewhere/servers.json")
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    hosted.start("worker", "all", TGRPO_MCP_CONFIG=str(file), SECRET="hunter2-hunter2")
    redis_server.wait_for_workers(4)
    calls = Path("elsewhere/calls")

    def run(name, **more):
        calls.write_text("")
        hosted.run(*train(steps=1, name=name, tools__extra="stock/count", **more))
        lines = read_jsonl(hosted.run_folder(name) / "rollout-step-1.jsonl")
        return [(line["transcript"], line["reward"], line["format"]) for line in lines], [
            pid for pid, _ in calls_in(calls)
        ]

    calm, made = run("calm")
    assert (len(made), "ok" in {line[2] for line in calm}) == (8, True)
    file_with("elsewhere/die", "")
    disturbed, made = run("disturbed")
    assert (disturbed, len(set(made))) == (calm, 2)
    assert len(run("cached", tools__cache_extra="stock")[1]) == 1

    assert (
        '<call_tool name="count">{...}</call_tool> Returns the stock' in hosted.checkpoint(1, "calm")["system_prompt"]
    )
    assert hosted.metrics("calm")[0]["tools/count_calls"] == 1
    assert "Returns the stock" in hosted.reported("calm")
    with sqlite3.connect(hosted.run_folder("disturbed") / "journal.sqlite") as journal:
        facts = str(journal.execute("SELECT * FROM facts").fetchall())
    stored = facts + "".join(file.read_text() for file in Path("outputs").rglob("*.json*"))
    assert "stock_server.py" not in stored
    assert "hunter2" not in stored
