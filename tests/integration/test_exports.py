"""TRL's own DPOTrainer and SFTTrainer, on what `tgrpo data export` writes."""

import json
import math
import sys
from pathlib import Path

import pytest

from tests.agents import plain_agent
from tests.harness import read_jsonl, train

SCRIPT = Path(__file__).with_name("trl_export_user.py")


@pytest.mark.parametrize("agent", [[], ["--agent", f"{plain_agent.__file__}:run"]], ids=["ours", "theirs"])
def test_trl_trains_on_the_exports_as_they_are(local, standin, make_model, agent):
    local.environment |= standin.environment()
    local.write_questions()
    standin.trio.answer_words = 2
    local.run(
        *train(steps=1, questions=3, tools__results=1, tools__max_result_chars=100, rollout__max_tool_calls=2), *agent
    )
    for shape in ("preferences", "best"):
        local.run("data", "export", "run", "--as", shape, "--output", f"{shape}.jsonl")
    process = local.start(SCRIPT, make_model(max_position_embeddings=8192), program=[sys.executable]).ends_with(0, 900)
    seen = json.loads(process.out.splitlines()[-1])

    for shape, side in (("preferences", "chosen"), ("best", "messages")):
        first, trained = read_jsonl(f"{shape}.jsonl")[0], seen[shape]
        call = next(message for message in first[side] if message.get("tool_calls"))["tool_calls"][0]["function"]
        assert trained["rows"] == len(read_jsonl(f"{shape}.jsonl")) >= 2
        assert [0 < norm < math.inf for norm in trained["gradients"]] == [True, True]
        assert f"<tool_call>\n{json.dumps(call)}\n</tool_call>" in trained["text"]
        assert all(part in trained["text"] for part in ("<tools>", "<tool_response>", first[side][-1]["content"]))
