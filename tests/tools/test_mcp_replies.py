"""The SDK's client against a server that replies what a server built on the SDK would refuse to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.conftest import fault_of
from tests.tools.test_mcp import configure, tools_of
from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import ToolCall
from tgrpo.core.settings.config import ToolSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.tools.mcp.servers import McpServers
from tgrpo.tools.toolbox import with_extra_tools

pytestmark = pytest.mark.anyio

ROWS = {"type": "object", "properties": {"rows": {"type": "array"}}, "required": ["rows"]}
RANGE = {"type": "object", "properties": {"low": {"type": "integer"}}, "required": ["low"]}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "definitions": {"Range": RANGE}}
TOOLS = [
    {"name": "find", "inputSchema": {"type": "object", "properties": {"q": {"type": "string"}}}, "outputSchema": ROWS},
    {"name": "filter", "inputSchema": DRAFT_7 | {"properties": {"range": {"$ref": "#/definitions/Range"}}}},
    {"name": "span", "inputSchema": DRAFT_7 | {"$ref": "#/definitions/Range"}},
]


def text(said):
    return {"type": "text", "text": said}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked, server = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        if asked["method"] == "tools/call":
            server.calls.append(asked["params"]["arguments"].get("q"))
        hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        result = {
            "initialize": hello | {"serverInfo": {"name": "stock", "version": "1"}},
            "tools/list": {"tools": TOOLS},
            "tools/call": server.result,
        }.get(asked["method"])
        outcome = {"error": {"code": -32601, "message": "No such method."}} if result is None else {"result": result}
        status = server.refuses(asked) or (200 if "id" in asked else 202)
        body = json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | outcome).encode() if status == 200 else b""
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        if status == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.calls, made.result, made.refuses = [], {"content": [text("Fine.")]}, lambda asked: None
        made.entry = {"url": f"http://127.0.0.1:{made.server_port}/mcp"}
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


async def test_all_that_a_result_says_reaches_the_policy_in_one_call(server):
    link = {"type": "resource_link", "uri": "file:///q3.pdf", "name": "q3.pdf", "description": "Sales."}
    note = {"type": "resource", "resource": {"uri": "note://1", "text": "A note."}}
    blob = {"type": "resource", "resource": {"uri": "file:///a.zip", "blob": "AA==", "mimeType": "application/zip"}}
    media = [{"type": kind, "data": "AA==", "mimeType": f"{kind}/x"} for kind in ("image", "audio", "video")]
    cases = [
        ({"content": [text("Only text.")]}, "Only text."),
        ({"content": [text("Odd.")], "structuredContent": {"rows": 3}}, 'Odd.\n{"rows": 3}'),
        ({"content": [text("Found 1 row.")], "structuredContent": {"rows": ["é"]}}, 'Found 1 row.\n{"rows": ["é"]}'),
        ({"content": [text('{"rows":[1]}')], "structuredContent": {"rows": [1]}}, '{"rows":[1]}'),
        ({"content": [text("40")], "structuredContent": {"result": 40}}, "40"),
        ({"structuredContent": {"rows": []}}, '{"rows": []}'),
        ({"content": [link]}, "q3.pdf (file:///q3.pdf): Sales."),
        ({"content": [note, blob]}, "note://1\nA note.\nfile:///a.zip\n[application/zip left out]"),
        ({"content": [*media, text("Seen.")]}, "[image left out]\n[audio left out]\n[video left out]\nSeen."),
        ({"content": [text("No.")], "structuredContent": {"code": 4}, "isError": True}, 'Error: No. {"code": 4}'),
        ({"content": []}, "The tool returned nothing."),
    ]
    async with tools_of(server.entry) as tools:
        for server.result, shown in cases:
            assert (await tools.use(ToolCall("find", "a"))).body == shown
    assert len(server.calls) == len(cases)


async def test_a_schema_of_draft_7_is_shown_whole_and_applied(server):
    async with tools_of(server.entry) as tools:
        *_, with_property, at_the_root = with_extra_tools("", tools.context.settings).splitlines()
        for line in (with_property, at_the_root):
            assert json.loads(line.partition("schema: ")[2])["definitions"] == {"Range": RANGE}
        assert "'low' is a required" in (await tools.use(ToolCall("filter", '{"range": {}}'))).body
        assert (await tools.use(ToolCall("span", '{"low": 1}'))).body == "Fine."


async def test_http_refusals_mean_what_they_do_elsewhere(server, meter):
    async with tools_of(server.entry) as tools:
        statuses = [429] * 6
        server.refuses = lambda asked: statuses and statuses.pop()
        assert ((await tools.use(ToolCall("find", "a"))).body, meter.pauses) == ("Fine.", [7] * 6)
        for status, fault, calls in [(401, Fault.FATAL, 1), (403, Fault.FATAL, 2), (503, Fault.TRANSIENT, 4)]:
            server.calls, server.refuses = [], lambda asked, status=status: status
            assert (await fault_of(tools.use(ToolCall("find", str(status)))), len(server.calls)) == (fault, calls)
    server.refuses = lambda asked: 401
    with pytest.raises(ServiceError, match=r'HTTP 401\. Check the key in its "headers"'):
        async with tools_of(server.entry):
            pass


@pytest.mark.parametrize("status", [403, 500])
async def test_a_refusal_of_one_argument_is_told_to_the_policy(server, status):
    server.refuses = lambda asked: "poison" in str(asked) and status
    async with tools_of(server.entry) as tools:
        seen = [(await tools.use(ToolCall("find", query))).failed for query in ("a", "poison", "b")]
    assert (seen, server.calls) == ([False, True, False], ["a", "poison", "poison", "b"])


async def test_a_disabled_tool_is_neither_offered_nor_called_by_an_agent_that_had_it(server):
    async with tools_of(server.entry | {"disabledTools": ["find"]}) as tools:
        assert [tool.tool for tool in tools.context.settings.definitions] == ["filter", "span"]
    configure(server.entry | {"includeTools": ["span"]})
    servers = McpServers(Environment())
    for use in (servers.describe(ToolSettings(extra="stock/find")), servers["stock"].call("find", {}, 5)):
        with pytest.raises(ServiceError, match="turns off find"):
            await use
    assert not server.calls
