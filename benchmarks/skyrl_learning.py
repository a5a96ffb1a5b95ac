"""Held-out answers before and after RL on a real SkyRL server. It needs what `make integration` installs.

JAX is slow on a CPU, so this is the demo's one-fact task with the page already in the prompt.
"""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import tgrpo
from benchmarks.rig import header, row
from tests.harness import ROOT, write_jsonl
from tests.integration.skyrl_server import SkyRL
from tests.standin import MODEL
from tgrpo.training.demo.measure import claims
from tgrpo.training.demo.world import make_world

SETTINGS = {
    "run": {"name": "skyrl", "max_steps": 12},
    "data": {"path": "train.jsonl", "questions_per_batch": 3},
    "task": {"kind": "chat"},
    "policy": {"backend": "tinker", "base_model": MODEL, "lora_rank": 8, "seed": 0},
    "rollout": {"system_prompt": "prompt.txt", "max_response_tokens": 14},
    "warm_start": {"path": "warm.jsonl", "epochs": 1, "learning_rate": 5e-4},
    "judge": {"backend": "local", "coverage_threshold": 3, "focus": True},
    "optimizer": {"learning_rate": 1e-4, "mini_batches": 3},
    "swanlab": {"mode": "disabled"},
}


def with_page(ask):
    return ask.question.model_dump(exclude_defaults=True) | {"query": f"{ask.town.page.text}\n{ask.question.query}"}


def write_files(world):
    draws = random.Random(1)
    told = (
        " ".join(map(ask.town.sentence, draws.sample(list(ask.town.facts), draws.choice((1, 2)))))
        for ask in world.warm_start
    )
    write_jsonl(
        "warm.jsonl", [with_page(ask) | {"transcript": text} for ask, text in zip(world.warm_start, told, strict=True)]
    )
    write_jsonl("train.jsonl", map(with_page, world.train))
    write_jsonl("held-out.jsonl", map(with_page, world.held_out))
    Path("prompt.txt").write_text("Answer.")


def run_in(folder):
    os.chdir(folder)
    write_files(world := make_world(facts=1))
    with SkyRL(ROOT / ".venv/servers/skyrl", Path(folder)) as server:
        os.environ |= {"TINKER_BASE_URL": server.url, "TINKER_API_KEY": "tml-local"}
        started, run = time.monotonic(), tgrpo.train(settings=SETTINGS)
        print(f"Training took {(time.monotonic() - started) / 60:.0f} minutes.")
        header("Weights", "Exact answers", "The first three")
        for checkpoint in (run.folder / "checkpoint-step-0.json", run.checkpoint):
            answers = [line["answer"] for line in tgrpo.evaluate("rubrics", checkpoint, data="held-out.jsonl").results]
            exact = statistics.fmean(
                claims(answer) == {(topic, ask.town.facts[topic].lower()) for topic in ask.topics}
                for ask, answer in zip(world.held_out, answers, strict=True)
            )
            row(checkpoint.stem, f"{exact:.2f}", answers[:3])


def main():
    with tempfile.TemporaryDirectory() as folder:
        run_in(folder)
