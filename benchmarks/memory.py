"""The local backend's memory: the sampler's bound, the estimate against measured peaks, and plans for 4B models."""

import asyncio
import multiprocessing
import random
import re
import tempfile
from pathlib import Path

import torch
import transformers

from benchmarks.rig import header, row
from tests.architectures import FOUR_BILLION, NoTokenizer, save_tiny
from tests.standin import MODEL
from tgrpo.core.records import Weights
from tgrpo.core.settings.config import LocalSettings, OptimizerSettings, PolicySettings
from tgrpo.models.base import SampleRequest
from tgrpo.models.examples import Batch, Example
from tgrpo.models.local.adapters import new_adapter, with_adapter
from tgrpo.models.local.memory import GB, plan_memory
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.local.trainer import LocalTrainer

# Little arithmetic, and as large a cache as SmolLM2's: 48 KB a token.
WIDE_CACHE = {"num_hidden_layers": 12, "num_key_value_heads": 4, "head_dim": 128, "initializer_range": 0.05}
HYBRID = WIDE_CACHE | {"num_hidden_layers": 14, "layer_types": ["linear_attention"] * 2 + ["full_attention"] * 12}
DECODERS = {
    "Shared prefixes": ("llama", WIDE_CACHE, "own"),
    "Hybrid": ("qwen3_5_text", HYBRID, "own"),
    "Plain": ("stablelm", WIDE_CACHE | {"hidden_size": 512, "head_dim": None}, "own"),
    "Continuous batching": ("llama", WIDE_CACHE, "paged"),
}


def peak():
    """getrusage would count the parent's peak too."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def in_a_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def greedy(sampler, count, length):
    async def sample():
        prompts = (tuple(random.Random(number).choices(range(5, 500), k=length)) for number in range(count))
        return await asyncio.gather(*(sampler.sample(Weights(), SampleRequest(p, 8, 0, 0)) for p in prompts))

    return [value for completion in asyncio.run(sample()) for value in completion.logprobs]


def growth(model, decoder):
    """Returns how much higher the peak is after 32 prompts than after 4, and how far the logprobs of those 4 moved."""
    sampler = LocalSampler(model, LocalSettings(device="cpu", cache_tokens=4608, decoder=decoder), NoTokenizer())
    few, before = greedy(sampler, 4, 1000), peak()
    sampler.release()
    return max(abs(a - b) for a, b in zip(few, greedy(sampler, 32, 1000), strict=False)), peak() - before


def step_peaks(model, tokens, checkpointing):
    """Returns the estimated and the measured peak of sampling 4 sequences and training on one."""
    settings = LocalSettings(device="cpu", sample_batch=4, gradient_checkpointing=checkpointing)
    trainer = LocalTrainer(PolicySettings(base_model=model), settings, Path())
    plan = plan_memory(trainer.model.get_base_model(), settings, tokens, "cpu", 64 * GB)
    greedy(LocalSampler(model, settings, NoTokenizer()), 4, tokens - 8)
    example = Example(tokens=random.Random(0).choices(range(5, 500), k=tokens), spans=[(tokens // 2, tokens)])
    asyncio.run(trainer.step(Batch(examples=[example], divisor=tokens), OptimizerSettings()))
    return max(plan.sampling, plan.training), peak()


def plan_for(name, longest, gigabytes):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(FOUR_BILLION[name](), dtype=torch.bfloat16)
        with_adapter(model, new_adapter(model, PolicySettings()))
    return plan_memory(model, LocalSettings(), longest, "cuda", gigabytes * GB)


def main():
    header("Model", "Card", "Rollouts of", "Decoded together", "Sampling", "Training")
    for name in FOUR_BILLION:
        for longest, card in ((22_096, 79), (4000, 23)):  # what is free of 80 and 24 GB
            plan = plan_for(name, longest, card)
            row(
                name,
                f"{card + 1} GB",
                f"{longest:,}",
                plan.sequences,
                *(f"{size / GB:.1f} GB" for size in (plan.sampling, plan.training)),
            )
    with tempfile.TemporaryDirectory() as folder:
        header("Decoder", "32 prompts take more than 4 by", "Largest change in a logprob")
        for number, (name, (kind, sizes, decoder)) in enumerate(DECODERS.items()):
            gap, more = in_a_process(growth, save_tiny(kind, Path(folder, str(number)), **sizes), decoder)
            row(name, f"{more / 2**20:.0f} MB", f"{gap:.0e}")
        hybrid = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 4, "vocab_size": 50_000}
        hybrid |= {"layer_types": ["linear_attention"] * 3 + ["full_attention"], "max_position_embeddings": 8192}
        hybrid |= {"linear_num_value_heads": 16, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
        small = save_tiny("qwen3_5_text", Path(folder, "hybrid"), **hybrid, initializer_range=0.02)
        header("A step on a CPU", "Estimated", "Measured")
        for name, *case in (
            ("SmolLM2, 1,000 tokens, no checkpointing", MODEL, 1024, False),
            ("SmolLM2, 1,000 tokens", MODEL, 1024, True),
            ("A small Qwen3.5, 4,000 tokens", small, 4000, True),
        ):
            estimated, measured = in_a_process(step_peaks, *case)
            row(name, f"{estimated / GB:.2f} GB ({estimated / measured - 1:+.0%})", f"{measured / GB:.2f} GB")
