"""An export works without its run, in tgrpo and in plain peft and transformers."""

import asyncio
import io
import json
import shutil
import zipfile
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers

from tests.harness import train
from tests.standin import Answer
from tgrpo.api.export import export_agent
from tgrpo.core.records import Commit, Source
from tgrpo.core.settings.config import LocalSettings, OptimizerSettings
from tgrpo.models.examples import Batch, Example
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.local.trainer import LocalTrainer
from tgrpo.session.configuring import Invocation
from tgrpo.session.policy import policy_to_evaluate
from tgrpo.tools.retrieval.building import build_index
from tgrpo.training.checkpoints import checkpoint_content

EXAMPLE = Example(tokens=range(100, 120), spans=[(1, 20)])


@pytest.fixture(scope="module")
def qwen3_5(make_model):
    """As it is published: the text layers are wrapped beside a vision tower."""
    text = make_model("qwen3_5_text", layer_types=["linear_attention", "full_attention"], head_dim=32)
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.Qwen3_5Config(
        text_config=transformers.AutoConfig.from_pretrained(text).to_dict(), vision_config=vision
    )
    transformers.Qwen3_5ForConditionalGeneration(config).save_pretrained(text)
    return text


def logprobs(model):
    every = model(input_ids=torch.tensor([EXAMPLE.inputs])).logits[0].log_softmax(-1)
    return every[range(19), EXAMPLE.targets].tolist()


@pytest.mark.anyio
@pytest.mark.parametrize(("name", "layers"), [("tiny_model", 1), ("qwen3_5", None)])
async def test_an_adapter_and_a_merged_model_give_the_checkpoints_logprobs(request, tokenizer, name, layers):
    base = request.getfixturevalue(name)
    build_index([Source(title="T", url="u", text="Tides.")], Path("run/index"))
    policy = {"backend": "local", "base_model": base, "lora_rank": 4, "lora_layers": layers}
    config = Invocation.from_python(
        None, {"policy": policy, "tools": {"search": "corpus", "index": "run/index"}}
    ).config()
    trainer = LocalTrainer(config.policy, LocalSettings(device="cpu"), Path("run"))
    before = await trainer.probe(EXAMPLE)
    await trainer.step(Batch(examples=[EXAMPLE], divisor=1), OptimizerSettings(learning_rate=0.02))
    trained, history = pytest.approx(await trainer.probe(EXAMPLE), abs=2e-4), [Commit(weights=await trainer.save("s"))]
    assert before != trained
    content = json.dumps(checkpoint_content(history, config, "Be brief.", Path("run")))
    await asyncio.to_thread(Path("run/checkpoint-step-0.json").write_text, content)
    plain = Invocation.from_python(None, None)
    for merge in (False, True):
        await export_agent(plain, Path("run"), Path("out"), merge=merge, with_index=True)
        shutil.move("out", "merged" if merge else "adapter")
    shutil.rmtree("run")

    load = transformers.AutoModelForCausalLM.from_pretrained
    text_only = "adapter/text-only" if name == "qwen3_5" else "adapter"
    assert logprobs(peft.PeftModel.from_pretrained(load(base), text_only)) == trained
    assert logprobs(load("merged")) == trained
    assert transformers.AutoTokenizer.from_pretrained("merged").chat_template
    keys = safetensors.torch.load_file("adapter/adapter_model.safetensors")
    if name == "qwen3_5":
        assert all(key.startswith("base_model.model.model.language_model.layers.") for key in keys)
        whole = transformers.AutoModelForImageTextToText.from_pretrained
        assert logprobs(peft.PeftModel.from_pretrained(whole(base), "adapter")) == trained
        assert logprobs(whole("merged")) == trained
    for folder in ("adapter", "merged"):
        agent = policy_to_evaluate(plain, Path(folder))
        sampler = LocalSampler(agent.config.policy.base_model, LocalSettings(device="cpu"), tokenizer)
        assert await sampler.score(agent.weights, EXAMPLE) == trained
        assert (agent.system_prompt, agent.config.tools.index) == ("Be brief.", f"{folder}/index")


@pytest.mark.slow
def test_hosted_weights_are_downloaded_or_else_the_card_says_how(hosted, standin):
    hosted.run(*train(steps=1))
    said = hosted.run("export", "run", "--output", "agent").out
    assert "could not be downloaded" in said
    assert "download_checkpoint" in Path("agent/README.md").read_text()
    assert hosted.run("ask", "Why?", "--checkpoint", "agent").out

    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        tensors = {"base_model.model.model.layers.0.mlp.up_proj.lora_A.weight": torch.ones(2, 2, dtype=torch.bfloat16)}
        files.writestr("a/adapter_model.safetensors", safetensors.torch.save(tensors))
        files.writestr("a/adapter_config.json", '{"r": 2}')
    standin.files["weights"] = Answer(archive.getvalue())
    Path("agent/mcp.json").write_text("{}")
    hosted.run("export", "run", "--output", "agent")
    assert safetensors.torch.load_file("agent/adapter_model.safetensors").keys() == tensors.keys()
    assert json.loads(Path("agent/adapter_config.json").read_text())["target_modules"] == ["model.layers.0.mlp.up_proj"]
    assert Path("agent/mcp.json").exists()
    assert "is not an export" in hosted.run("export", "run", "--output", "datasets", status=2).err
