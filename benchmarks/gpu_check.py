"""The local backend on this machine's accelerator, against plain transformers and peft, on random weights.

It downloads no model and needs no Redis. Without an accelerator it runs small, on the CPU.
"""

import asyncio
import gc
import random
import sys
import tempfile
import time
from pathlib import Path

import peft
import torch
import transformers

from benchmarks.rig import header, row
from tests.architectures import NoTokenizer, plain_logprobs, save_tiny
from tgrpo.core.records import Weights
from tgrpo.core.settings.config import LocalSettings, OptimizerSettings, PolicySettings
from tgrpo.models.base import SampleRequest
from tgrpo.models.examples import Batch, Example
from tgrpo.models.local.devices import choose_device, give_back_memory, memory_for_us
from tgrpo.models.local.memory import GB, plan_memory
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.local.trainer import LocalTrainer
from tgrpo.training.checkpoints import locate

_LARGE = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16}
_LARGE |= {"num_key_value_heads": 4, "head_dim": 128, "vocab_size": 150_000, "max_position_embeddings": 8192}
_LARGE |= {"initializer_range": 0.02}
LARGE = {
    "qwen3": _LARGE,
    "qwen3_5_text": _LARGE
    | {"layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 3, "linear_num_key_heads": 16}
    | {"linear_num_value_heads": 16, "linear_key_head_dim": 128, "linear_value_head_dim": 128},
    "qwen3_moe": _LARGE | {"num_experts": 8, "moe_intermediate_size": 512},
    "gemma3_text": _LARGE | {"layer_types": ["sliding_attention", "full_attention"] * 6, "sliding_window": 256},
}


def mean_gap(first, second):
    return float((torch.tensor(first) - torch.tensor(second)).abs().mean())


async def sample(sampler, weights, prompts, length):
    """Returns examples, and the tokens sampled a second."""
    started, requests = time.monotonic(), [SampleRequest(p, length, seed) for seed, p in enumerate(prompts)]
    completions = await asyncio.gather(*(sampler.sample(weights, request) for request in requests))
    examples = [
        Example(tokens=prompt + each.tokens, spans=[(len(prompt), len(prompt) + length)], logprobs=each.logprobs)
        for prompt, each in zip(prompts, completions, strict=True)
    ]
    return examples, len(prompts) * length / (time.monotonic() - started)


def against_plain(base, adapter, trainer, example, prompts, length):
    """Returns plain peft's gap to the sampler's logprobs, its gradient's to the trainer's, and `generate`'s speed."""
    device, size = trainer.model.device, len(prompts[0])
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=trainer.model.dtype).to(device)
    model = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True).eval()
    gap = mean_gap(plain_logprobs(model, example.tokens[:size], example.tokens[size:]), example.logprobs)
    tokens = torch.tensor([list(example.tokens)], device=device)
    logprobs = model(input_ids=tokens[:, :-1]).logits[0, size - 1 :].float().log_softmax(-1)
    (-logprobs.gather(1, tokens[0, size:, None]).sum()).backward()
    trainer.backward(Batch(examples=[example], divisor=1))
    pairs = [(model.get_parameter(name).grad, weight.grad) for name, weight in trainer.parameters.items()]
    theirs, ours = (torch.cat([each.flatten() for each in side]) for side in zip(*pairs, strict=True))
    started, asked = time.monotonic(), torch.tensor(prompts, device=device)
    lengths = {"min_new_tokens": length, "max_new_tokens": length}
    model.generate(input_ids=asked, attention_mask=torch.ones_like(asked), do_sample=True, top_k=0, **lengths).cpu()
    return gap, float((theirs - ours).norm() / theirs.norm()), len(prompts) * length / (time.monotonic() - started)


async def check(kind, folder, device):
    """Prints a row, and returns what is wrong in it."""
    is_small = device.type == "cpu"
    count, size, length, longest = (4, 12, 6, 64) if is_small else (32, 512, 128, 8192)
    base = save_tiny(kind, folder / "base", **{} if is_small else LARGE[kind])
    settings = LocalSettings(device=str(device), decoder="paged", cache_tokens=count * (size + length) * 4)
    trainer = LocalTrainer(PolicySettings(base_model=base), settings, folder)
    sampler = LocalSampler(base, settings, NoTokenizer())
    prompts = [tuple(random.Random(number // 8).choices(range(5, 500), k=size)) for number in range(count)]

    before, _ = await sample(sampler, Weights(), prompts, length)
    result = await trainer.step(Batch(examples=before, divisor=1), OptimizerSettings(learning_rate=1e-3))
    to_trainer = mean_gap(result.logprobs, [list(example.logprobs) for example in before])
    trained = locate(await trainer.save("trained"), folder)
    await sample(sampler, trained, prompts, 2)
    after, speed = await sample(sampler, trained, prompts, length)
    moved = mean_gap(await sampler.score(trained, before[0]), before[0].logprobs)
    sampler.release()

    estimate, share = (
        plan_memory(trainer.model.get_base_model(), settings, longest, device.type, memory_for_us(device)),
        None,
    )
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        long = Example(tokens=random.Random(0).choices(range(5, 500), k=longest), spans=[(1, longest)])
        trainer.backward(Batch(examples=[long], divisor=1))
        share = torch.cuda.max_memory_allocated(device) / estimate.training
    to_plain, gradient, usual = against_plain(base, trained.state_path, trainer, after[0], prompts, length)

    memory = f"{estimate.training / GB:.1f} GB" + (f", of which {share:.0%} was used" if share else ", not measured")
    gaps = (f"{gap:.0e}" for gap in (to_trainer, to_plain, gradient))
    row(kind, "paged" if sampler.is_paged else "own", *gaps, memory, f"{speed:,.0f}", f"{usual:,.0f}")
    slack = 1e-3 if trainer.model.dtype == torch.float32 else 0.05  # 16 bits round differently in each kernel
    faults = {
        "continuous batching failed its trial": kind == "qwen3" and not sampler.is_paged,
        "the sampler's logprobs are not the trainer's": not to_trainer < slack,
        "after an adapter swap, the sampler's logprobs are not plain peft's": not to_plain < min(slack, moved / 2),
        "the gradient is not plain autograd's": not gradient < 4 * slack,
        "training took over 25% more memory than estimated": (share or 0) > 1.25,
    }
    return [f"{kind}: {fault}" for fault, holds in faults.items() if holds]


def main():
    device, faults = choose_device("auto"), []
    transformers.logging.disable_progress_bar()
    print(
        f"On {torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, with torch {torch.__version__}"
    )
    gaps = ("Logprob gap to the trainer", "To peft, after a swap", "Gradient's error")
    header("Architecture", "Decoder", *gaps, "Training's estimate", "Tokens a second", "With `generate`")
    for kind in LARGE:
        with tempfile.TemporaryDirectory() as folder:
            faults += asyncio.run(check(kind, Path(folder), device))
        gc.collect()
        give_back_memory(device)
    if faults:
        sys.exit("\n".join(["Failed:", *faults]))
    print("\nAll checks passed.")
