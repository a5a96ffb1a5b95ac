"""A tool from someone else's MCP server."""

import json
import sys
from pathlib import Path

from tests.harness import read_jsonl, train


def test_a_step_trains_against_the_reference_time_server(hosted, standin):
    def turn(calls, rng):
        zone = rng.choice(["Asia/Tokyo", "Nowhere/Town"])
        return usual(9, rng) if calls else f'Hm.</think><call_tool name="get_current_time">{zone}</call_tool>'

    usual, standin.trio._turn = standin.trio._turn, turn
    entry = {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"time": entry}}))
    hosted.run(*train(steps=1, tools__extra="time"))
    for line in read_jsonl(hosted.run_folder() / "rollout-step-1.jsonl"):
        assert ("+09:00" if "Tokyo</call_tool>" in line["transcript"] else "Error: ") in line["transcript"]
    (step,) = hosted.metrics()
    assert (step["tools/get_current_time_calls"], 0 < step["tools/error_rate"] < 1, step["train/examples"] > 0) == (
        1,
        True,
        True,
    )
