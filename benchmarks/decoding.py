"""What each trick of our own decoder gains on a CPU, and the whole against transformers' continuous batching."""

import asyncio
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from benchmarks.rig import header, row
from benchmarks.trl_step import prompts
from tests.standin import MODEL
from tgrpo.core.records import Message
from tgrpo.core.settings.config import LocalSettings, PolicySettings
from tgrpo.models.base import SampleRequest
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.local.shared_decoder import SharedDecoder
from tgrpo.models.local.trainer import LocalTrainer
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.tokenizer import load_tokenizer
from tgrpo.training.checkpoints import locate

LOCAL = "tgrpo.models.local"


class Unshared(SharedDecoder):
    """Gives each stream's first token a slot of its own, so that it finds nothing of the others'."""

    def _look_up(self, stream):
        pass

    def _assign(self, stream, end):
        if not stream.slots:
            self._slots.pop((0, stream.tokens[0]), None)
        return super()._assign(stream, end)


WITHOUT = {
    "Nothing": nullcontext,
    "Packed copies of the weights, with the adapter merged in": lambda: patch(
        f"{LOCAL}.linear._MOST_COPIED_WEIGHTS", 0
    ),
    "Shared prefixes": lambda: patch(f"{LOCAL}.decoders.SharedDecoder", Unshared),
    "Our decoder": nullcontext,
}


async def seconds_for(sampler, weights, texts):
    """Returns the seconds for each sampled token of 8 completions to each text."""
    started, tokenizer = time.monotonic(), load_tokenizer(MODEL)
    asked = [tuple(tokenizer.encode(tokenizer.render("", [Message(role="user", content=text)]))) for text in texts]
    requests = [SampleRequest(prompt, 40, seed) for prompt in asked for seed in range(8)]
    completions = await asyncio.gather(*(sampler.sample(weights, request) for request in requests))
    return (time.monotonic() - started) / sum(len(completion.tokens) for completion in completions)


async def measure(weights, decoder):
    settings = LocalSettings(device="cpu", decoder=decoder, cache_tokens=16384)
    sampler = await on_model_thread(lambda: LocalSampler(MODEL, settings, load_tokenizer(MODEL)))
    await sampler.sample(weights, SampleRequest((5, 6), 2, 0))
    return [await seconds_for(sampler, weights, texts) for texts in (prompts()[:4], [" ".join(prompts()[2:])])]


def main():
    times = {name: [] for name in WITHOUT}
    with tempfile.TemporaryDirectory() as folder:
        trainer = LocalTrainer(PolicySettings(base_model=MODEL), LocalSettings(device="cpu"), Path(folder))
        weights = locate(asyncio.run(trainer.save("new")), Path(folder))
        for name, change in [*WITHOUT.items(), *list(WITHOUT.items())[-2::-1]]:
            with change():
                times[name].append(asyncio.run(measure(weights, "paged" if name.startswith("Our decoder") else "own")))
    means = {name: [statistics.fmean(each) for each in zip(*runs, strict=True)] for name, runs in times.items()}
    header("Without", "4 prompts of 155 tokens", "1 prompt of 780")
    for name, own in means.items():
        pairs = zip(own, means["Nothing"], strict=True)
        row(name, *(f"{1 / seconds:.0f} tokens/s ({seconds / usual - 1:+.0%} time)" for seconds, usual in pairs))
