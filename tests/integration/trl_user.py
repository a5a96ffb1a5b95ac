"""A TRL user's training script. Each process writes what it saw to `process-N.json`.

Arguments: the model, the completions of a step in each process, and the number of steps.
"""

import json
import sys
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

import tgrpo

GROUP = 4
TOPICS = ("tides", "bread", "rainbows", "volcanoes")


class RecordedReward(tgrpo.TournamentReward):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __call__(self, prompts, completions, **columns):
        rewards = super().__call__(prompts, completions, **columns)
        self.calls.append(
            [
                {"question": prompt[-1]["content"], "answer": completion[-1]["content"], "reward": reward}
                for prompt, completion, reward in zip(prompts, completions, rewards, strict=True)
            ]
        )
        return rewards


def main(model, batch, steps):
    rows = [
        {"prompt": [{"role": "user", "content": f"Write a story about {topic}."}], "rubrics": [f"Mentions {topic}."]}
        for topic in TOPICS
    ]
    arguments = GRPOConfig(
        output_dir="trl",
        max_steps=int(steps),
        per_device_train_batch_size=int(batch),
        num_generations=GROUP,
        max_completion_length=12,
        learning_rate=1e-3,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    with RecordedReward() as reward:
        trainer = GRPOTrainer(
            model=model,
            reward_funcs=reward,
            args=arguments,
            train_dataset=Dataset.from_list(rows),
            peft_config=LoraConfig(r=4, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"),
        )
        trained = [weight for weight in trainer.model.parameters() if weight.requires_grad]
        before = torch.nn.utils.parameters_to_vector(trained).detach().clone()
        trainer.train()
    seen = {
        "calls": reward.calls,
        "weight_change": (torch.nn.utils.parameters_to_vector(trained) - before).norm().item(),
        "log": trainer.state.log_history,
    }
    Path(f"process-{arguments.process_index}.json").write_text(json.dumps(seen))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
