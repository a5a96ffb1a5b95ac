"""A training step in tgrpo and in TRL's GRPOTrainer, with the same model, LoRA, precision and batch, and a free reward.

It needs the packages of `make integration`. Each side runs in a process of its own, three times in turn, and loading is
left out. TGRPO_BENCH_BEFORE may name a checkout of another version, as a third side.
"""

import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rig import header, row
from tests.harness import ROOT, Workspace, settings, write_jsonl
from tests.standin import MODEL
from tgrpo import Method

STEPS, QUESTIONS, GROUP, TOKENS, RANK = 2, 4, 8, 64, 16
SUBJECTS = ("river", "market", "harbour", "library", "orchard", "railway", "castle", "festival", "school", "bridge")
LENGTH = Method(lambda _, evidence: {"reward": [len(entry.answer) for entry in evidence.entries]})


def prompts():
    """Of 110 words each, with no two alike."""
    draws = random.Random(0)
    clauses = (
        [f"the {a} lies near the old {b}," for a, b in (draws.sample(SUBJECTS, 2) for _ in range(15))]
        for _ in range(STEPS * QUESTIONS)
    )
    return [f"Write a long story where {' '.join(each)}" for each in clauses]


def train_in_trl():
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    times = []

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            times.append(time.monotonic())

        def on_step_end(self, *_, **__):
            times[-1] = time.monotonic() - times[-1]

    arguments = GRPOConfig(
        output_dir="trl",
        max_steps=1,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=QUESTIONS * GROUP // 4,
        num_generations=GROUP,
        max_completion_length=TOKENS,
        model_init_kwargs={"dtype": "float32"},
        **dict.fromkeys(("bf16", "gradient_checkpointing"), False),
        use_cpu=True,
        beta=0,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(
        model=MODEL,
        reward_funcs=lambda completions, **_: [len(completion[-1]["content"]) for completion in completions],
        args=arguments,
        train_dataset=Dataset.from_list(
            [{"prompt": [{"role": "user", "content": text}]} for text in prompts()[-QUESTIONS:]]
        ),
        peft_config=LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear", task_type="CAUSAL_LM"),
        callbacks=[Clock()],
    )
    trainer.train()
    tokens = trainer.state.log_history[0]["completions/mean_length"]
    Path("trl.json").write_text(json.dumps([times[0], tokens]))


def peak_of(process):
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.err
    return usage.ru_maxrss / 2**20


def train_in_tgrpo(workspace):
    (info := workspace.folder / "site/length-1.dist-info").mkdir(parents=True)
    (info / "entry_points.txt").write_text("[tgrpo.rewards]\nlength = benchmarks.trl_step:LENGTH\n")
    (info / "METADATA").write_text("Name: length\nVersion: 1\n")
    workspace.environment["PYTHONPATH"] += f":{info.parent}"
    write_jsonl(workspace.folder / "datasets/train.jsonl", [{"query": text} for text in prompts()])
    flags = ["--max-steps", STEPS, "--questions-per-batch", QUESTIONS, "--group-size", GROUP, "--lora-rank", RANK]
    local = settings(policy__backend="local", local__gradient_checkpointing=False, rollout__max_response_tokens=TOKENS)
    task = settings(task__kind="chat", reward__method="length", swanlab__mode="disabled")
    return workspace.start("train", "--run-name", "run", "--base-model", MODEL, *flags, *local, *task)


def measure(side, checkout):
    """Returns a step's seconds, the tokens of a completion, and the peak memory. Our first step loads the model."""
    with tempfile.TemporaryDirectory() as folder, Workspace(folder, torch=True) as workspace:
        if side == "TRL":
            peak = peak_of(workspace.start(program=[sys.executable, "-m", "benchmarks.trl_step"]))
            return *json.loads(Path(folder, "trl.json").read_text()), peak
        workspace.environment["PYTHONPATH"] = f"{checkout}/app:{checkout}/workers:{checkout}"
        peak, last = peak_of(train_in_tgrpo(workspace)), workspace.metrics()[-1]
        return last["time/step_seconds"], last["rollout/response_tokens"], peak


def main():
    sides = {"tgrpo": ROOT, "Before": os.environ.get("TGRPO_BENCH_BEFORE"), "TRL": ROOT}
    rounds = [{side: measure(side, checkout) for side, checkout in sides.items() if checkout} for _ in range(3)]
    header("Trainer", "Seconds a step", "Tokens a completion", "Peak memory in GB", "Its step, over ours")
    for side in rounds[0]:
        figures = ((*each[side], each[side][0] / each["tgrpo"][0]) for each in rounds)
        row(side, *(f"{min(values):.2f} to {max(values):.2f}" for values in zip(*figures, strict=True)))


if __name__ == "__main__":
    train_in_trl()
