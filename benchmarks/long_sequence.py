"""Peak memory of one optimizer step on 18,000 sampled tokens, with a tiny model that has Qwen3.5's vocabulary."""

import asyncio
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rig import header, row

TOKENS, VOCABULARY = 18_000, 248_320
_QWEN = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32, "linear_num_key_heads": 2}
_QWEN |= {"linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
ARCHITECTURES = {"llama": {}, "qwen3_5_text": _QWEN}


def measure(kind, folder):
    import transformers

    from tgrpo.core.settings.config import LocalSettings, OptimizerSettings, PolicySettings
    from tgrpo.models.examples import Batch, Example
    from tgrpo.models.local.trainer import LocalTrainer

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "vocab_size": VOCABULARY, "max_position_embeddings": 2 * TOKENS}
    config = transformers.AutoConfig.for_model(kind, **sizes | ARCHITECTURES[kind])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    trainer = LocalTrainer(PolicySettings(base_model=folder), LocalSettings(device="cpu"), Path(folder))
    example = Example(tokens=random.Random(0).choices(range(VOCABULARY), k=TOKENS + 10), spans=[(10, TOKENS + 10)])
    started = time.monotonic()
    assert asyncio.run(trainer.step(Batch(examples=[example], divisor=TOKENS), OptimizerSettings())).gradient_norm > 0
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    row(kind, f"{peak:.1f} GB", f"{time.monotonic() - started:.0f} s")


def main():
    header("Architecture", "Peak memory", "Time")
    for kind in ARCHITECTURES:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-m", "benchmarks.long_sequence", kind, folder], check=True)


if __name__ == "__main__":
    measure(*sys.argv[1:])
