"""On each architecture, what we sample, train and export is what plain transformers and peft compute."""

import asyncio
import json
from pathlib import Path

import peft
import pytest
import transformers

from tests.architectures import ARCHITECTURES, TEXT, WRAPPED, NoTokenizer, plain_logprobs, save_tiny
from tests.harness import ROOT
from tgrpo.api.export import export_agent
from tgrpo.core.records import Commit, Weights
from tgrpo.core.settings.config import LocalSettings, OptimizerSettings
from tgrpo.models.base import SampleRequest
from tgrpo.models.examples import Batch, Clip, Example
from tgrpo.models.local.architectures import ATTENTION_ONLY, HYBRID
from tgrpo.models.local.backend import outlook
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.local.trainer import LocalTrainer
from tgrpo.session.configuring import Invocation
from tgrpo.training.checkpoints import checkpoint_content, locate

pytestmark = pytest.mark.anyio
QUICK = ("gemma3", "qwen3_5", "qwen3_moe", "phi3", "falcon_h1", "gpt_neo")
PROMPTS = [(5, 6, 7), (5, 6, 7), (5, 6, 7, 8, 9, 10, 11, 12, 13), tuple(range(20, 40))]


def config_for(base, tokenizer, **policy):
    policy = {"backend": "local", "base_model": base, "tokenizer": str(tokenizer.folder), "lora_rank": 4} | policy
    return Invocation.from_python(None, {"policy": policy, "local": {"device": "cpu"}}).config()


async def rollouts(sampler, weights):
    """Two turns each, of different lengths, so that sequences join, leave and go on."""

    async def roll_out(seed, prompt):
        first = await sampler.sample(weights, SampleRequest(prompt, 3 + 2 * seed, seed))
        middle = (*prompt, *first.tokens, 50, 51)
        second = await sampler.sample(weights, SampleRequest(middle, 6, seed + 9))
        spans = [(len(prompt), len(middle) - 2), (len(middle), len(middle) + 6)]
        logprobs = [*first.logprobs, *second.logprobs]
        return Example(tokens=[*middle, *second.tokens], spans=spans, logprobs=logprobs, advantage=seed - 1.5)

    return await asyncio.gather(*(roll_out(*each) for each in enumerate(PROMPTS)))


def in_plain(model, examples):
    every = [plain_logprobs(model, example.tokens[:1], example.tokens[1:]) for example in examples]
    return [own[position] for own, example in zip(every, examples, strict=True) for position in example.positions]


def sampled(examples):
    return pytest.approx([value for example in examples for value in example.logprobs], abs=1e-3)


async def export_of(config, weights, *, merge):
    content = checkpoint_content([Commit(weights=weights)], config, "Be brief.", Path("run"))
    await asyncio.to_thread(Path("run/checkpoint-step-0.json").write_text, json.dumps(content))
    folder = Path("merged" if merge else "adapter")
    assert (
        "its logprobs are within"
        in (await export_agent(Invocation.from_python(None, None), Path("run"), folder, merge=merge))[1]
    )
    return folder


@pytest.mark.parametrize("kind", [pytest.param(k, marks=[pytest.mark.slow] * (k not in QUICK)) for k in ARCHITECTURES])
async def test_two_steps_with_a_resume_and_both_exports(kind, tokenizer, tmp_path):
    config = config_for(base := save_tiny(kind, tmp_path / "base"), tokenizer)
    assert "A LoRA of rank 4 trains" in outlook(config).notes[0]
    sampler, saved = LocalSampler(base, config.local, NoTokenizer()), Weights()
    await asyncio.to_thread(Path("run").mkdir)
    for step in ("one", "two"):
        examples, trainer = (
            await rollouts(sampler, locate(saved, Path("run"))),
            LocalTrainer(config.policy, config.local, Path("run")),
        )
        await trainer.restore(saved)
        result = await trainer.step(
            Batch(examples=examples, divisor=48, clip=Clip()), OptimizerSettings(learning_rate=0.01)
        )
        assert [value for values in result.logprobs for value in values] == sampled(examples)
        saved = await trainer.save(step)

    trained = locate(saved, Path("run"))
    examples = await rollouts(sampler, trained)
    assert await sampler.score(trained, examples[2]) == sampled(examples[2:3])
    adapter, merged = [await export_of(config, saved, merge=merge) for merge in (False, True)]
    whole = transformers.AutoModelForImageTextToText
    causal = whole if kind == "mistral3" else transformers.AutoModelForCausalLM
    assert in_plain(causal.from_pretrained(base), examples) != sampled(examples)
    assert in_plain(causal.from_pretrained(merged), examples) == sampled(examples)
    for_text = adapter / "text-only" if (adapter / "text-only").exists() else adapter
    for auto, folder in [(causal, for_text), *[(whole, adapter)] * (kind in WRAPPED)]:
        assert in_plain(peft.PeftModel.from_pretrained(auto.from_pretrained(base), folder), examples) == sampled(
            examples
        )

    paged = LocalSampler(base, LocalSettings(device="cpu", decoder="paged"), NoTokenizer())
    assert paged.is_paged or kind not in ("llama", "qwen3", "qwen3_moe", "mistral", "gemma3_text")
    examples = await rollouts(paged, trained)
    assert in_plain(causal.from_pretrained(merged), examples) == sampled(examples)


def test_each_architecture_with_a_fast_path_is_tested_and_all_are_in_the_docs():
    assert (ATTENTION_ONLY | HYBRID).issubset(TEXT)
    page = (ROOT / "docs/local-models.md").read_text()
    assert [kind for kind in ARCHITECTURES if f"`{kind}`" not in page] == []
