"""`mcp.json`, as editors write it."""

import json
import os
from pathlib import Path

import pytest

from tests.conftest import file_with, saved_as
from tgrpo.core.errors import InputError
from tgrpo.core.scrubbing import scrub
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.mcp import mcp_entry, mcp_server_names

VS_CODE = """{
  // Asked for at the first start.
  "inputs": [
    {"type": "promptString", "id": "stock-pin", "password": true},
    {"type": "pickString", "id": "region", "options": ["eu", "us"], "default": "eu"},
  ],
  "servers": {
    "Stock": {
      "type": "stdio", /* the default */
      "command": "python",
      "args": ["${workspaceFolder}${/}stock.py", "https://example.com//a", "${input:region}", "${env:SHELF}",],
      "envFile": "${workspaceFolder}/stock.env",
      "env": {"PIN": "${input:stock-pin}", "MODE": "own", "PORT": 80, "UNSET": null},
    },
  },
}
"""


def entry_of(content):
    file_with("mcp.json", content if isinstance(content, str) else json.dumps(content))
    return mcp_entry(Environment(), "stock")


def stock(**fields):
    return {"mcpServers": {"stock": {"command": "run"} | fields}}


@saved_as
def test_a_file_of_vs_code_is_honoured_once_its_message_is_followed(save):
    Path("project/.vscode").mkdir(parents=True)
    file_with("project/stock.env", "MODE=file\nexport DATABASE='stock db'\n")
    environment = Environment(tgrpo_mcp_config=str(file_with("project/.vscode/mcp.json", save(VS_CODE))))
    os.environ["SHELF"] = "7"
    with pytest.raises(InputError, match=r"MCP_INPUT_STOCK_PIN, which stands for \$\{input:stock-pin\}, is not set"):
        mcp_entry(environment, "stock")
    os.environ["MCP_INPUT_STOCK_PIN"] = "pin-4711-4711"
    entry, project = mcp_entry(environment, "stock"), Path("project").resolve()
    assert (entry.args, entry.cwd) == ((f"{project}/stock.py", "https://example.com//a", "eu", "7"), str(project))
    assert entry.env == {"DATABASE": "stock db", "MODE": "own", "PIN": "pin-4711-4711", "PORT": "80"}
    assert scrub("pin-4711-4711") == "[hidden]"


@pytest.mark.parametrize(
    "content",
    [
        stock(command="run -y", env={"A": "$SHELF"}, description="Stock.", autoApprove=[], disabled=False),
        {"context_servers": {"stock": {"source": "custom", "command": "run", "args": ["-y"], "env": {"A": "7"}}}},
        {"context_servers": {"stock": {"command": {"path": "run", "args": ["-y"], "env": {"A": 7}}, "settings": {}}}},
        {"editor.tabSize": 2, "mcp": {"servers": {"stock": {"command": "run", "args": ["-y"], "env": {"A": "7"}}}}},
        {"mcp": {"stock": {"type": "local", "command": ["run", "-y"], "environment": {"A": "{env:SHELF}"}}}},
        stock(args=["${FLAG:--y}"], env={"A": "${SHELF:-8}"}, transportType="stdio"),
    ],
)
def test_each_editors_layout_gives_the_same_server(content):
    os.environ["SHELF"] = "7"
    entry = entry_of(content)
    assert (entry.command, entry.args, entry.env) == ("run", ("-y",), {"A": "7"})


def test_a_shells_own_syntax_is_left_for_it():
    script = "echo ${1%.txt} $HOME ${name:0:3} ${#name}"
    assert entry_of(stock(command="sh", args=["-c", script])).args[1] == script


@pytest.mark.parametrize(
    "content",
    [
        stock(enabled=False),
        stock(disabled=True),
        stock(Enabled="false"),
        stock() | {"mcp": {"excluded": ["Stock"]}},
        stock() | {"mcp": {"allowed": ["wiki"]}},
        stock() | {"disabledMcpjsonServers": ["stock"]},
    ],
)
def test_a_server_that_is_turned_off_is_not_offered(content):
    with pytest.raises(InputError, match="no server stock that is turned on"):
        entry_of(content)
    assert mcp_server_names(Environment()) == []


@pytest.mark.parametrize(
    "content",
    [
        *(stock(**{name: ["Drop_table"]}) for name in ("disabledTools", "excludeTools", "disabled_tools")),
        *(stock(**{name: ["count"]}) for name in ("includeTools", "allowedTools", "enabledTools", "tools")),
        stock(tools=["*"], disabledTools=["drop_*"]),
        stock() | {"permissions": {"deny": ["mcp__stock__drop_table", "mcp__wiki"]}},
        stock() | {"tools": {"stock_drop*": False, "stock_count": True}},
    ],
)
def test_lists_of_tools_are_honoured(content):
    entry = entry_of(content)
    assert (entry.offers("stock", "count"), entry.offers("stock", "drop_table")) == (True, False)


def test_what_has_no_effect_is_named(caplog):
    entry_of(stock(alwaysAllow=["count"], timeout=60))
    assert '"alwaysAllow" has no effect' in caplog.text
    assert '"timeout" has no effect' in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (stock(env={"A": "${ABSENT}"}), "server stock: ABSENT is not set"),
        (stock(command=None, args=["x"]), 'either a "command", or a "url"'),
        (stock(args="y"), "args: Input should be"),
        (stock(command="", type="sse", url="http://127.0.0.1/sse"), "SSE transport is not supported"),
        (stock(disabledTool=["drop"]), '"disabledTool" is not supported. Did you mean disabledTools'),
        (stock(disabledTools="drop"), "disabledTools: Input should be"),
        (stock(disabledTools=["a"], excludeTools=["b"]), '"excludeTools" and another field'),
        (stock(sandboxEnabled=True), '"sandboxEnabled" is not supported'),
        (stock(oauth={"clientId": "a"}), '"oauth" is not supported'),
        (stock(enabled="maybe"), "enabled: Input should be"),
        (stock(enabled="${IS_ON:-false}"), "turned off"),
        (stock(args=["${command:python.interpreterPath}"]), "interpreterPath} is known only to an editor"),
        (stock(envFile="absent.env"), "absent.env, is not a file"),
        (stock(cwd="absent"), "absent, is not a folder"),
        (stock() | {"servers": {"Stock": {"command": "other"}}}, "two servers called Stock"),
        ('{"servers": {\n"stock": {"command": "a" "args": []}}}', "line 2: not valid JSON"),
        ('{"servers": {"stock": {"disabled": true, "disabled": false}}}', 'Duplicate key "disabled"'),
        ("", "write"),
        pytest.param("[" * 5000, "write", id="deep"),
    ],
)
def test_a_wrong_entry_is_named(content, message):
    with pytest.raises(InputError, match=message):
        entry_of(content)
