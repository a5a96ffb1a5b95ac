"""tinker-cookbook's own group rollout, with the hook of docs/other-trainers.md."""

import json
import re
import sys

from tests.harness import ROOT
from tests.standin import MODEL

ROLLING_OUT = f"""
import asyncio, json
from functools import partial
from tinker_cookbook.completers import TokenCompleter, TokensWithLogprobs
from tinker_cookbook.renderers import get_renderer
from tinker_cookbook.rl.data_processing import compute_advantages
from tinker_cookbook.rl.problem_env import ProblemEnv
from tinker_cookbook.rl.rollouts import do_group_rollout
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({MODEL!r})
qualities = iter([-4, 4, 0] * 2)

class Policy(TokenCompleter):
    async def __call__(self, model_input, stop, **_):
        tokens = tokenizer.encode(f"[[q={{next(qualities):+.2f}} #x]]<|im_end|>", add_special_tokens=False)
        return TokensWithLogprobs(tokens, [0.0] * len(tokens))

class Open(ProblemEnv):
    def __init__(self, question):
        super().__init__(get_renderer("qwen3_instruct", tokenizer))
        self.question = question
    def get_question(self): return self.question
    def check_answer(self, text): return False
    def check_format(self, text): return True
    def get_reference_answer(self): return ""

async def main():
    async with ranker:
        groups = [await do_group_rollout(Tournament(partial(Open, asked), 3), Policy()) for asked in ("How?", "When?")]
    print(json.dumps([each.tolist() for each in compute_advantages(groups)]))

asyncio.run(main())
"""


def test_the_cookbook_calls_the_ranker_through_its_group_hook(local, standin):
    local.environment |= standin.environment()
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/other-trainers.md").read_text(), re.DOTALL)
    process = local.start("-c", "\n".join([*examples, ROLLING_OUT]), program=[sys.executable]).ends_with(0)
    assert json.loads(process.out.splitlines()[-1]) == [[-0.5, 0.5, 0]] * 2
    asked = [request.json["state"]["question"] for request in standin.world.requests["judge"]]
    assert (asked.count("How?"), asked.count("When?")) == (3, 3)
