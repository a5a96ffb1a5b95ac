"""The local backend's memory, and models and adapters that are out of the ordinary."""

import asyncio
import json
import random
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers

from benchmarks import gpu_check, memory
from tests.architectures import FOUR_BILLION, NoTokenizer, plain_logprobs, save_tiny
from tests.harness import Workspace, settings, write_jsonl
from tests.models.test_architectures import config_for, export_of, in_plain, rollouts, sampled
from tests.models.test_local_policy import ADAM, random_batch, trainer_for, watch
from tgrpo.core.errors import ServiceError, Stopped
from tgrpo.core.records import Weights
from tgrpo.core.settings.config import LocalSettings
from tgrpo.models.base import SampleRequest
from tgrpo.models.examples import Batch, Example
from tgrpo.models.local import attention, devices, exporting
from tgrpo.models.local.backend import outlook
from tgrpo.models.local.memory import GB
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.local.trainer import LocalTrainer
from tgrpo.models.portable import copy_adapter
from tgrpo.models.tokenizer import load_tokenizer
from tgrpo.training.checkpoints import locate

pytestmark = pytest.mark.anyio
CPU, load = LocalSettings(device="cpu"), transformers.AutoModelForCausalLM.from_pretrained


def supervised(base, folder, **options):
    """Saves an adapter as another trainer would, and returns the model that has it."""
    lora = {"r": 3, "lora_alpha": 7, "init_lora_weights": False, "target_modules": ["q_proj", "v_proj"]} | options
    model = peft.get_peft_model(load(base), peft.LoraConfig(**lora, lora_dropout=0.5)).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_modules": ["q_proj", "lm_head"]},
        pytest.param({"use_dora": True, "use_rslora": True}, marks=pytest.mark.slow),
        pytest.param({"modules_to_save": ["lm_head"], "layers_to_transform": [1]}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
async def test_a_run_starts_from_a_peft_adapter_and_its_export_holds_both(tmp_path, tokenizer, options):
    base, start = save_tiny("llama", tmp_path / "base"), str(tmp_path / "sft")
    given, config = supervised(base, start, **options), config_for(start, tokenizer)
    sampler, trainer = LocalSampler(start, CPU, NoTokenizer()), LocalTrainer(config.policy, CPU, Path("run"))
    examples = await rollouts(sampler, Weights())
    assert in_plain(given, examples) == sampled(examples)
    assert await sampler.score(Weights(), examples[0]) == sampled(examples[:1])
    assert "A LoRA of rank 3" in outlook(config).notes[0]
    result = await trainer.step(Batch(examples=examples, divisor=1), ADAM)
    assert [value for values in result.logprobs for value in values] == sampled(examples)
    assert all(trainer._optimizer.state[weight]["exp_avg"].any() for weight in trainer.parameters.values())

    await asyncio.to_thread(Path("run").mkdir)
    await trainer.restore(saved := await trainer.save("one"))
    examples = await rollouts(sampler, locate(saved, Path("run")))
    adapter, merged = [await export_of(config, saved, merge=merge) for merge in (False, True)]
    assert in_plain(peft.PeftModel.from_pretrained(load(base), adapter), examples) == sampled(examples)
    assert in_plain(load(merged), examples) == sampled(examples) != in_plain(given, examples)
    assert f"vllm serve {base} \\\n  --enable-lora" in (adapter / "README.md").read_text()


def test_an_adapter_without_a_tokenizer_has_its_bases(tiny_model, tokenizer):
    supervised(tiny_model, "sft")
    assert load_tokenizer(str(Path("sft").resolve())).encode("Tides") == tokenizer.encode("Tides")


async def test_an_export_stops_at_the_templates_end_token_and_renders_the_trained_prompt(make_model, tmp_path):
    base = make_model(eos_token_id=0)
    source = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}{{ effort }}{{ enable_thinking is false }}"
    await asyncio.to_thread(Path(base, "chat_template.jinja").write_text, source)
    options = {"enable_thinking": False, "effort": "it's low"}
    config = config_for(base, load_tokenizer(base), template_options=options)
    await asyncio.to_thread(Path("run").mkdir)
    saved = await LocalTrainer(config.policy, CPU, Path("run")).save("new")
    for merge in (False, True):
        folder = await export_of(config, saved, merge=merge)
        render = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template
        assert render([{"role": "user", "content": "Why?"}], tokenize=False) == "Why?<|im_end|>it's lowTrue"
        assert render([{"role": "user", "content": ""}], tokenize=False, effort="high") == "<|im_end|>highTrue"
        assert transformers.GenerationConfig.from_pretrained(folder).eos_token_id == [2, 0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tinkers_three_projections_are_fused_and_an_export_that_differs_is_refused(tmp_path):
    base, tensors = save_tiny("qwen3_5_text", tmp_path / "base"), {}
    expected = load(base)
    layer = expected.model.layers[0].linear_attn.in_proj_qkv
    for part, rows in zip("qkv", layer.weight.detach().split([16, 16, 32]), strict=True):
        down, up = torch.randn(2, 32), torch.randn(len(rows), 2) / 9
        rows += 3 * up @ down
        name = f"base_model.model.model.language_model.layers.0.linear_attn.in_proj_{part}"
        tensors |= {f"{name}.lora_A.weight": down, f"{name}.lora_B.weight": up}
    (source := tmp_path / "tinker").mkdir()
    safetensors.torch.save_file(tensors, source / "adapter_model.safetensors")
    (source / "adapter_config.json").write_text('{"r": 2, "lora_alpha": 6}')
    copy_adapter(source, fused := tmp_path / "fused", base, "model.layers.")
    ours = plain_logprobs(peft.PeftModel.from_pretrained(load(base), fused), [5], range(6, 20))
    assert ours == pytest.approx(plain_logprobs(expected, [5], range(6, 20)), abs=1e-4)

    supervised(base, tmp_path / "other")
    with pytest.raises(Stopped, match="Nothing was exported"):
        exporting.prove(base, tmp_path / "other", fused)


def test_a_models_own_code_runs_only_where_it_is_allowed(tmp_path, monkeypatch):
    base = Path(save_tiny("llama", tmp_path / "base"))
    (base / "own.py").write_text(
        "import transformers\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (base / "config.json").write_text(json.dumps(json.loads((base / "config.json").read_text()) | own))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    with pytest.raises(ServiceError, match=r"needs its own code.*TGRPO_TRUST_REMOTE_CODE="):
        trainer_for(str(base))
    monkeypatch.setenv("TGRPO_TRUST_REMOTE_CODE", f"other/model, {base}")
    assert trainer_for(str(base)).parameters


def test_a_model_without_a_language_head_is_refused(tmp_path):
    load(save_tiny("llama", tmp_path / "whole")).model.save_pretrained(tmp_path / "body")
    with pytest.raises(ServiceError, match=r"lack 1 weights.*lm_head"):
        trainer_for(str(tmp_path / "body"))


@pytest.mark.parametrize(
    ("kind", "decoder"), [("llama", "own"), ("qwen3_5_text", "own"), ("stablelm", "own"), ("llama", "paged")]
)
async def test_a_small_cache_admits_fewer_sequences_and_changes_no_logprob(tmp_path, kind, decoder):
    base, shapes = save_tiny(kind, tmp_path), []
    sampler = LocalSampler(base, LocalSettings(device="cpu", cache_tokens=1000, decoder=decoder), NoTokenizer())
    watch(sampler, shapes) if decoder == "own" else None
    prompts = [tuple(random.Random(n).choices(range(5, 500), k=size)) for n, size in enumerate([280] * 6 + [1400])]
    completions = await asyncio.gather(*(sampler.sample(Weights(), SampleRequest(p, 5, 0)) for p in prompts))
    for prompt, completion in zip(prompts, completions, strict=True):
        assert completion.logprobs == pytest.approx(plain_logprobs(load(base), prompt, completion.tokens), abs=1e-3)
    assert all(rows <= 3 for rows, _ in shapes)


@pytest.mark.parametrize("shape", [{"temperature": 0.5, "top_p": 0.8}, {"temperature": 0}])
async def test_continuous_batching_stops_at_a_string_and_gives_the_trainers_logprobs(tiny_model, tokenizer, shape):
    sampler = LocalSampler(tiny_model, LocalSettings(device="cpu", decoder="paged", cache_tokens=512), tokenizer)
    free, _ = await asyncio.gather(*(sampler.sample(Weights(), SampleRequest((5, 6), 8, 0, **s)) for s in (shape, {})))
    example = Example(tokens=(5, 6, *free.tokens), spans=[(2, 10)], **shape)
    assert free.logprobs == pytest.approx(await trainer_for(tiny_model).probe(example), abs=1e-3)
    stopped = await sampler.sample(
        Weights(), SampleRequest((5, 6), 8, 0, stop=(tokenizer.decode(free.tokens[2:4]),), **shape)
    )
    assert stopped.tokens == free.tokens[:4]


async def test_after_a_tool_call_a_hybrid_model_reads_only_the_result(tmp_path):
    sampler, shapes = LocalSampler(save_tiny("qwen3_5_text", tmp_path), CPU, NoTokenizer()), []
    watch(sampler, shapes)
    first = await sampler.sample(Weights(), SampleRequest(prompt := tuple(range(100, 300)), 4, 0))
    await sampler.sample(Weights(), SampleRequest((*prompt, *first.tokens, 7, 8, 9), 4, 0))
    assert sum(shape.numel() for shape in shapes) == 200 + 4 + 3 + 3


async def test_out_of_memory_both_go_on_with_less_and_at_last_name_a_setting(tmp_path):
    base, most = save_tiny("llama", tmp_path), [40]
    sampler = LocalSampler(base, LocalSettings(device="cpu", cache_tokens=400), NoTokenizer())

    def card(_, inputs):
        if inputs[0].numel() > most[0]:
            raise torch.OutOfMemoryError

    sampler._base.keeps_alive[0].register_forward_pre_hook(card)
    requests = [SampleRequest(tuple(range(n, n + 30)), 3, 0) for n in range(5, 11)]
    assert len(await asyncio.gather(*(sampler.sample(Weights(), request) for request in requests))) == 6
    trainer, most[0] = trainer_for(base, gradient_checkpointing=False), 16
    expected = (await trainer_for(base, micro_batch_tokens=1).step(random_batch(0), ADAM)).gradient_norm
    assert sampler._decoding is None  # an update releases the cache
    assert (await trainer.step(random_batch(0), ADAM)).gradient_norm == pytest.approx(expected, rel=1e-4)
    assert trainer.model.get_input_embeddings().weight is sampler._base.get_input_embeddings().weight
    most[0] = 8
    for work in (trainer.step(random_batch(0), ADAM), sampler.sample(Weights(), requests[0])):
        with pytest.raises(ServiceError, match=r"ran out of memory on one.*rollout.max_total_tokens"):
            await work


@pytest.mark.parametrize("name", FOUR_BILLION)
def test_a_4b_model_is_planned_within_one_card(name):
    for longest, card, sequences in ((22_096, 79, 16), (4000, 23, 8)):
        plan = memory.plan_for(name, longest, card)
        assert (plan.problem, plan.sequences >= sequences, max(plan.sampling, plan.training) < card * GB) == (
            "",
            True,
            True,
        )
    assert "Set rollout.max_total_tokens=" in memory.plan_for(name, 22_096, 14).problem


@pytest.mark.parametrize(
    ("generation", "kind", "dtype"), [(9, "qwen3", "bfloat16"), (7, "qwen3", "float16"), (7, "gemma3", "float32")]
)
def test_a_card_gets_a_precision_that_it_really_has(monkeypatch, generation, kind, dtype):
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: (generation, 0))
    assert devices.choose_dtype("auto", torch.device("cuda"), kind) is getattr(torch, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_attention_without_flash_and_16_bits_give_the_same_gradient(tmp_path, monkeypatch, dtype):
    base = save_tiny("llama", tmp_path, initializer_range=0.05)
    batch = Batch(examples=[Example(tokens=range(5, 305), spans=[(9, 300)])], divisor=10**6)

    def gradient(trainer):
        trainer.backward(batch)
        return torch.cat([weight.grad.flatten() for weight in trainer.parameters.values()])

    expected = gradient(trainer_for(base))
    monkeypatch.setattr(attention, "_has_flash", lambda _: False)
    assert (gradient(trainer_for(base, dtype=dtype)) - expected).norm() < expected.norm() * (
        1e-4 if dtype == "float32" else 0.05
    )


@pytest.mark.slow
def test_the_gpu_check_passes_small(capsys):
    gpu_check.main()
    assert "All checks passed" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", memory.DECODERS)
def test_more_prompts_take_little_more_memory(tmp_path, name):
    kind, sizes, decoder = memory.DECODERS[name]
    gap, more = memory.in_a_process(memory.growth, save_tiny(kind, tmp_path, **sizes), decoder)
    assert (gap < 1e-4, more < 400 * 2**20) == (True, True)


@pytest.mark.slow
def test_a_run_says_what_it_trains_and_in_what_memory_before_it_samples(make_model, tmp_path):
    data = write_jsonl(tmp_path / "questions.jsonl", [{"query": "Why?", "rubrics": ["Tides"]}] * 1)
    flags = ["--base-model", make_model("qwen3_moe"), "--data", data, "--questions-per-batch", 1, "--max-steps", 2]
    local = settings(policy__backend="local", judge__backend="local", task__kind="chat", rollout__max_response_tokens=4)
    with Workspace(tmp_path, torch=True) as workspace:
        shown = [
            workspace.run("train", *flags, *local, *more) for more in (["--dry-run"], ["--swanlab-mode", "disabled"])
        ]
        doctor = workspace.run("doctor", *flags[:4], *local).out
    for text in (shown[0].out, shown[1].err, doctor):
        assert all(part in text for part in ("q_proj, k_proj", "experts stay frozen", "training at"))


async def test_continuous_batching_goes_on_after_an_overflow_and_never_repeats_its_random_numbers(tmp_path):
    class EndsAtTimes:
        end_tokens = frozenset(range(0, 512, 40))

    base, paged = save_tiny("llama", tmp_path, initializer_range=0.01), LocalSettings(decoder="paged", cache_tokens=512)
    sampler = LocalSampler(base, paged.model_copy(update={"device": "cpu"}), EndsAtTimes())
    requests = [SampleRequest(tuple(range(n, n + 250)), 400, n) for n in range(8)]
    completions = await asyncio.wait_for(asyncio.gather(*(sampler.sample(Weights(), r) for r in requests)), 60)
    assert all(completion.tokens[-1] % 40 == 0 for completion in completions)

    sampler._tokenizer, advance = NoTokenizer(), sampler._advance
    sampler._advance = lambda batch: (advance(batch), sampler.release())
    assert len(set((await sampler.sample(Weights(), SampleRequest((5, 6), 12, 0))).tokens)) > 8


@pytest.mark.parametrize("layers", ["all-linear", r".*language_model.*\.(q_proj|down_proj)"])
async def test_an_adapter_that_was_made_beside_the_vision_tower_is_a_start(tmp_path, layers):
    whole = transformers.AutoModelForImageTextToText.from_pretrained(save_tiny("qwen3_5", tmp_path / "base"))
    given = peft.get_peft_model(whole, peft.LoraConfig(target_modules=layers, init_lora_weights=False))
    given.save_pretrained(start := str(tmp_path / "sft"))
    example = Example(tokens=range(5, 15), spans=[(1, 10)])
    assert await trainer_for(start).probe(example) == pytest.approx(in_plain(given, [example]), abs=1e-3)
