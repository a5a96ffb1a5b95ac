"""A TRL user's script with an environment and a tool. It writes what the reward saw to `process-0.json`.

The model's first turns are scripted, since one with random weights never calls a tool.
"""

import itertools
import json
import sys
from pathlib import Path

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen3_chat_template

import tgrpo

CALL = 'Let me search.\n<tool_call>\n{"name": "search", "arguments": {"query": "tides"}}\n</tool_call>'
rolls, calls = itertools.count(), []


class Library:
    def reset(self, topic, **_):
        return f" You rolled {next(rolls)}." if topic == "dice" else " Be brief."

    def search(self, query: str) -> str:
        """Searches.

        Args:
            query: What to look for.
        """
        return "A hit. " * 100  # more than there is room for, so the rollout ends here


class RecordedReward(tgrpo.TournamentReward):
    def __call__(self, prompts, completions, **columns):
        rewards = super().__call__(prompts, completions, **columns)
        calls.append(
            [
                {
                    "question": prompt[-1]["content"],
                    "ends_on_a_tool": bool(said[-1].get("tool_calls")),
                    "reward": reward,
                }
                for prompt, said, reward in zip(prompts, completions, rewards, strict=True)
            ]
        )
        return rewards


def main(folder):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    tokenizer.chat_template = qwen3_chat_template

    def generate(input_ids, **_):
        texts = [(CALL if row % 2 else f"Answer {row}.") + tokenizer.eos_token for row in range(len(input_ids))]
        said = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt", add_special_tokens=False)
        return torch.cat([input_ids, said.input_ids], dim=1)

    model.generate = generate
    rows = Dataset.from_list(
        [{"prompt": [{"role": "user", "content": f"Explain {topic}."}], "topic": topic} for topic in ("tides", "dice")]
    )
    arguments = GRPOConfig(
        output_dir="trl",
        max_steps=1,
        per_device_train_batch_size=8,
        per_device_eval_batch_size=2,
        num_generations=4,
        num_generations_eval=1,
        max_completion_length=64,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
    )
    with RecordedReward() as reward:
        trainer = GRPOTrainer(
            model=model,
            processing_class=tokenizer,
            reward_funcs=reward,
            args=arguments,
            train_dataset=rows,
            eval_dataset=rows,
            environment_factory=Library,
        )
        trainer.train()
        trainer.evaluate()
    assert all(weight.isfinite().all() for weight in model.parameters())
    Path("process-0.json").write_text(json.dumps(calls))


if __name__ == "__main__":
    main(*sys.argv[1:])
