"""Agents on other people's frameworks train as they are. Their packages are in an environment of their own."""

import os
import shutil
from pathlib import Path

import pytest

from tests.harness import read_jsonl, train

AGENTS = Path(__file__).with_name("agents")


@pytest.mark.parametrize(
    ("agent", "streams", "examples_a_rollout"),
    [
        ("on_openai_agents.py:run", False, 1),
        ("on_openai_agents.py:run", True, 1),
        ("on_langgraph.py:run", False, 1),
        ("on_langgraph.py:run", True, 1),
        ("on_pydantic_ai.py:run", False, 1),
        ("on_pydantic_ai.py:typed", False, 1),
        ("on_smolagents.py:run", False, 3),
        ("on_node.mjs", False, 1),
    ],
)
def test_a_step_trains_each_sampled_token_once(hosted, standin, servers, agent, streams, examples_a_rollout):
    hosted.environment["PYTHONPATH"] += f"{os.pathsep}{next((servers / 'frameworks').glob('lib/*/site-packages'))}"
    hosted.environment |= {"STREAM": "1" * streams, "LANGSMITH_TRACING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
    node = shutil.which("node") or servers / "frameworks/node/bin/node"
    named = ["--agent", AGENTS / agent] if ":" in agent else ["--agent-command", f"{node} {AGENTS / agent}"]
    standin.trio.answer_words = 3
    hosted.run(*train(1, 1, 4), *named)

    (step,), audit = hosted.metrics(), standin.trio.audit(hosted.checkpoint(1)["state_path"])
    rollouts = read_jsonl(hosted.run_folder() / "rollout-step-1.jsonl")
    assert {(row["format"], row.get("traceback")) for row in rollouts} == {("ok", None)}
    assert (step["rollout/assistant_turns"], step["rollout/chains"]) == (3, examples_a_rollout)
    assert audit["examples"] == examples_a_rollout * sum(bool(row["advantage"]) for row in rollouts) > 0
    assert (audit["spans_never_sampled"], audit["spans_trained_twice"]) == (0, 0)
    assert all("A hit about" in request.json["state"]["result_1"] for request in standin.world.requests["judge"])
