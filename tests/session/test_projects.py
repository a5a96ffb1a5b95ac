"""What is private stays in its project, through whole commands."""

import json
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.harness import Workspace, settings, train, write_jsonl
from tests.standin import MODEL
from tests.standin.server import KEY_MARK
from tests.tools.test_mcp import STDIO, configure

ASK = ["ask", "--base-model", MODEL, "--file", "asked.jsonl"]
ASKED = [{"question": "How many bolts?"}, {"question": "And how many now?"}]


def contents(file):
    """A file's bytes, with what a journal holds unpacked."""
    found = [file.read_bytes()]
    if file.name == "journal.sqlite":
        with closing(sqlite3.connect(file)) as journal:
            for (packed,) in journal.execute("SELECT body FROM results UNION ALL SELECT groups FROM commits"):
                with suppress(zlib.error):
                    found.append(zlib.decompress(packed))
    return b"".join(found)


def holders(mark, *folders):
    files = (file for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return [str(file) for file in files if mark.encode() in contents(file)]


@pytest.mark.slow
def test_two_projects_with_one_mcp_tool_each_get_their_own_answers(hosted, relays):
    relays("count")
    for name in ("north", "south"):
        with Workspace(hosted.folder / name, hosted.environment) as project:
            configure(STDIO | {"env": {"STOCK_TOKEN": f"in the {name}"}}, f"{name}/mcp.json")
            write_jsonl(f"{name}/asked.jsonl", ASKED[:1])
            assert f"40 bolts in the {name}" in project.run(*ASK, *settings(tools__extra="stock")).out
    assert not holders("40 bolts", "home")


@pytest.mark.parametrize(
    ("tool", "chosen"),
    [
        ("count", settings(tools__extra="count", tools__cache_extra="count")),
        ("google_search", settings(tools__search="shelves")),
    ],
)
@pytest.mark.slow
def test_a_plugins_results_serve_only_to_finish_a_stopped_command(
    hosted, standin, plugin, relays, redis_server, tool, chosen
):
    relays(tool)
    write_jsonl("asked.jsonl", ASKED)
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    hosted.start("worker", "rollout", "--concurrency", 1)
    Path("stock").write_text("seventeen")
    hosted.run(*ASK, *chosen, *settings(budget__max_calls=3), status=3)
    assert hosted.run(*ASK, *chosen).out.count("seventeen") == 2
    assert standin.world.calls["sample"] == 4
    Path("stock").write_text("ninety")
    assert hosted.run(*ASK, *chosen).out.count("ninety") == 2
    assert not holders("seventeen", "home")


@pytest.mark.slow
def test_a_finished_evaluation_asks_a_plugin_afresh(hosted, plugin, relays):
    relays("count")
    write_jsonl("asked.jsonl", [{"question": "How many bolts?", "rubrics": ["Is correct."]}])
    for stock in ("seventeen", "ninety"):
        Path("stock").write_text(stock)
        hosted.run("eval", "run", "asked.jsonl", *settings(policy__base_model=MODEL, tools__extra="count"))
        (results,) = Path("outputs").rglob("results.jsonl")
        assert stock in results.read_text()


@pytest.mark.slow
def test_a_cost_limit_stops_a_plugin_that_records_a_service_without_a_price(hosted, plugin, relays):
    relays("count")
    Path("stock").write_text("seventeen")
    prices = {f"prices__{name}__call": 0.01 for name in ("sampler", "trainer", "judge", "search", "reader", "tools")}
    arguments = train(tools__extra="count", plugins__count__records=1, budget__max_cost=50, **prices)
    assert "records calls as warehouse" in hosted.run(*arguments, status=3).err


def test_marked_strings_stay_where_they_were_put(hosted, standin, plugin, relays):
    """From indexing through training, evaluation, the report and the offline trackers to the export."""
    tokens = {"STOCK_LOGIN": "mark-of-the-plugin", "GATEWAY": "mark-of-the-gateway"}
    Path(".env").write_text("".join(f"{name}={value}\n" for name, value in tokens.items()))
    Path("docs").mkdir()
    Path("docs/bolts.md").write_text("# Bolts\n\nThe bolts are on the first shelf.")
    Path("docs/salaries.md").write_text("# Salaries\n\nMarkofadocument earns most.")
    Path("docs/markofaskippedfile.pdf").write_bytes(b"no PDF")
    Path("stock").write_text("seventeen")
    write_jsonl("held-out.jsonl", [{"question": "Where are the bolts?", "rubrics": ["Is correct."]}])
    hosted.run("data", "index", "docs", "--output", "index")
    own = settings(tools__search="corpus", tools__index="index", tools__extra="count", wandb__mode="offline")
    own += settings(plugins__count__token="${STOCK_LOGIN}", judge__extra_body__api_key="${GATEWAY}")
    relays("count")
    hosted.run(*train(steps=1, questions=1, group=2, swanlab__mode="offline"), *own)
    relays("google_search")
    hosted.run("eval", "run", "held-out.jsonl", "--checkpoint", "run")
    hosted.run("report", "run")
    assert "--with-index" in hosted.run("export", "run", "--output", "agent").out
    assert "first shelf" in hosted.run("ask", "Where?", "--checkpoint", "agent").out

    assert Path("token-seen").read_text() == tokens["STOCK_LOGIN"]
    assert {request.json["api_key"] for request in standin.world.requests["judge"]} == {tokens["GATEWAY"]}
    assert [len(holders("tournament-grpo", f"outputs/run/{name}")) > 0 for name in ("swanlog", "wandb")] == [True] * 2
    assert holders("Markofadocument", "index")
    for mark in (KEY_MARK, *tokens.values(), "arkofadocument"):
        assert not holders(mark, "outputs", "agent", "logs", "home", ".tgrpo")
    assert not holders("markofaskippedfile", "outputs", "agent")
    assert not {"search", "reader"} & set(standin.world.calls)
    for service, requests in standin.world.requests.items():
        sent = " ".join(f"{request.target} {request.headers} {request.body}" for request in requests)
        assert not any(mark in sent for mark in (tokens["STOCK_LOGIN"], "arkofadocument", f"{KEY_MARK}-search"))
        assert [mark in sent for mark in (tokens["GATEWAY"], f"{KEY_MARK}-judge")] == [service == "judge"] * 2
        assert service != "judge" or f"{KEY_MARK}-trio" not in sent


@pytest.mark.slow
def test_an_export_copies_the_index_only_when_asked(hosted, relays):
    Path("docs").mkdir()
    Path("docs/bolts.md").write_text("# Bolts\n\nThe bolts are on the first shelf.")
    hosted.run("data", "index", "docs", "--output", "index")
    relays("google_search")
    hosted.run(*train(steps=1, questions=1, tools__search="corpus", tools__index="index", prices__judge__call=0.37))
    hosted.run("export", "run", "--output", "named")
    hosted.run("export", "run", "--output", "whole", "--with-index")
    assert not holders("first shelf", "named")
    assert "prices.judge.call" not in json.loads(Path("named/agent.json").read_text())["checkpoint"]["settings"]
    assert "--with-index" in hosted.run("export", "whole", "--output", "whole", status=2).err
    Path("index").rename("moved")
    assert "--set tools.index" in hosted.run("ask", "Where?", "--checkpoint", "named", status=2).err
    assert "first shelf" in hosted.run("ask", "Where?", "--checkpoint", "whole").out
