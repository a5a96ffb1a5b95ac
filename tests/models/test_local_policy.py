"""The local sampler and trainer, against plain transformers and autograd."""

import asyncio
import random
from pathlib import Path

import peft
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Weights
from tgrpo.core.settings.config import LocalSettings, OptimizerSettings, PolicySettings
from tgrpo.models.base import SampleRequest
from tgrpo.models.examples import Batch, Clip, Example
from tgrpo.models.local.decoders import decoder_for
from tgrpo.models.local.drawing import draw
from tgrpo.models.local.logprobs import sampling_logprobs
from tgrpo.models.local.model import load_base
from tgrpo.models.local.packing import pack
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.local.streams import Stream
from tgrpo.models.local.trainer import LocalTrainer
from tgrpo.training.checkpoints import locate

pytestmark = pytest.mark.anyio
ADAM = OptimizerSettings(learning_rate=0.01)
ARCHITECTURES = {
    "llama": {},
    "gpt2": {},
    "mistral": {"sliding_window": 6},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32},
}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def any_model(request, make_model):
    return make_model(request.param, **ARCHITECTURES[request.param])


def trainer_for(model, folder=Path(), layers=None, **local):
    policy = PolicySettings(backend="local", base_model=model, lora_rank=4, lora_layers=layers)
    return LocalTrainer(policy, LocalSettings(device="cpu", **local), folder)


def watch(sampler, shapes):
    """Notes the shape of each forward pass's tokens."""
    sampler._base.keeps_alive[0].register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))


def random_batch(seed, clip=None):
    """Two groups whose members share a prompt, and sometimes a first turn or everything."""
    draws = random.Random(seed)
    examples = []
    for _ in range(2):
        prompt = draws.choices(range(100), k=6)
        for _ in range(4):
            tokens = prompt + draws.choices((7, 8), k=2) + [9, 9, 9] + draws.choices((5, 6), k=draws.randint(1, 4))
            spans = [(6, 8), (11, len(tokens))]
            old = [draws.uniform(-13, -10) for _ in range(len(tokens) - 9)]
            examples.append(Example(tokens=tokens, spans=spans, logprobs=old, advantage=draws.gauss(0, 1)))
    return Batch(examples=examples, divisor=70, clip=clip)


def recipe_loss(model, batch):
    """PPO with clip 0.2 and dual clip 3, one example at a time, as the recipe writes it."""
    total, clip = 0, batch.clip or Clip(low=0.8, high=1.2, dual=3)
    for example in batch.examples:
        tokens = torch.tensor(example.tokens)
        every = model(tokens[None, :-1]).logits[0].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
        new = torch.cat([every[start - 1 : end - 1] for start, end in example.spans])
        ratio = (new - (torch.tensor(example.logprobs) if batch.clip else new.detach())).exp()
        loss = torch.maximum(-example.advantage * ratio, -example.advantage * ratio.clamp(clip.low, clip.high))
        total += (loss.clamp(max=-clip.dual * example.advantage) if example.advantage < 0 else loss).sum()
    return total / batch.divisor


async def check_gradient(trainer, model, batch, folder):
    await trainer.step(random_batch(0), ADAM)  # a fresh LoRA is zero, which would hide half of the gradient
    saved = await trainer.save("adapter")
    base = transformers.AutoModelForCausalLM.from_pretrained(model)
    reference = peft.PeftModel.from_pretrained(base, folder / saved.state_path, is_trainable=True).eval()
    recipe_loss(reference, batch).backward()
    trainer.backward(batch)
    expected = {name: value.grad for name, value in reference.named_parameters() if value.requires_grad}
    assert sum(float(gradient.abs().sum()) for gradient in expected.values()) > 0.01
    actual = {name: value.grad for name, value in trainer.parameters.items()}
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("clip", [None, Clip(), Clip(high=1.28, dual=10)])
@pytest.mark.parametrize(("tokens", "checkpointing"), [(1, True), (20, False), (1000, True)])
async def test_the_gradient_is_the_recipes_whatever_the_micro_batching(
    tiny_model, tmp_path, tokens, checkpointing, clip
):
    trainer = trainer_for(tiny_model, tmp_path, micro_batch_tokens=tokens, gradient_checkpointing=checkpointing)
    await check_gradient(trainer, tiny_model, random_batch(1, clip), tmp_path)


async def test_the_gradient_on_other_architectures_with_top_layers_only(any_model, tmp_path, monkeypatch):
    monkeypatch.setattr("tgrpo.models.local.attention._BLOCK_ROWS", 7)  # so that a tree has many blocks
    trainer = trainer_for(any_model, tmp_path, layers=1)
    assert all(".1." in name for name in trainer.parameters)
    await check_gradient(trainer, any_model, random_batch(1), tmp_path)


async def test_a_restored_trainer_continues_exactly_and_needs_its_optimizer(tiny_model, tmp_path):
    straight, resumed = trainer_for(tiny_model, tmp_path), trainer_for(tiny_model, tmp_path)
    await straight.step(random_batch(0), ADAM)
    saved = await straight.save("one")
    await straight.step(random_batch(1), ADAM)

    async def equal_after(state):
        await resumed.restore(state)
        await resumed.step(random_batch(1), ADAM)
        return all(torch.equal(value, resumed.parameters[name]) for name, value in straight.parameters.items())

    assert await equal_after(saved)
    assert not await equal_after(saved.model_copy(update={"has_optimizer": False}))
    assert await equal_after(saved)
    await straight.delete(saved)
    with pytest.raises(ServiceError) as error:
        await resumed.restore(saved)
    assert error.value.fault is Fault.LOST


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple), min_size=1), st.integers(0, 30))
def test_each_packed_sequence_sees_exactly_its_own_past(sequences, limit):
    packs = list(pack(sequences, limit))
    assert sorted(member for tree in packs for member in tree.paths) == list(range(len(sequences)))
    for tree in packs:
        assert len(tree.tokens) <= limit or tree.is_chain
        visible = tree.visibility()
        for member, path in tree.paths.items():
            for depth, node in enumerate(path):
                seen = tuple(tree.tokens[other] for other in visible[node].nonzero().flatten())
                assert (seen, tree.depths[node]) == (sequences[member][: depth + 1], depth)


def test_decoding_together_equals_decoding_alone(any_model):
    """Streams join, share prefixes and leave, while a tiny cache keeps evicting."""
    plain = transformers.AutoModelForCausalLM.from_pretrained(any_model).eval()
    decoder, draws, streams = decoder_for(load_base(any_model, LocalSettings(device="cpu")), 12), random.Random(0), []
    with torch.inference_mode():
        for _ in range(12):
            streams = [stream for stream in streams if draws.random() < 0.8]
            streams.append(Stream([3, 4, 5, *draws.choices((6, 7), k=draws.randint(0, 3))]))
            expected = torch.stack([plain(torch.tensor([stream.tokens])).logits[0, -1] for stream in streams])
            torch.testing.assert_close(decoder.next_logits(streams), expected, atol=1e-3, rtol=1e-3)
            for stream in streams:
                stream.tokens.append(draws.choice((6, 7)))


async def test_a_group_shares_its_prompt_and_its_forward_passes(tiny_model, tokenizer):
    sampler, shapes = LocalSampler(tiny_model, LocalSettings(device="cpu"), tokenizer), []
    watch(sampler, shapes)
    requests = [SampleRequest(tuple(range(100, 300)), max_tokens=10, seed=seed) for seed in range(8)]
    together = await asyncio.gather(*(sampler.sample(Weights(), request) for request in requests))
    assert sum(shape.numel() for shape in shapes) <= 200 + 8 * 10
    assert len(shapes) <= 1 + 10
    assert len({completion.tokens for completion in together}) == 8
    assert (await sampler.sample(Weights(), requests[3])).tokens == together[3].tokens


async def test_the_sampler_follows_weights_and_agrees_with_the_trainer(tiny_model, tokenizer, tmp_path):
    trainer = trainer_for(tiny_model, tmp_path)
    await trainer.step(random_batch(0), OptimizerSettings(learning_rate=0.1))
    tuned = locate(await trainer.save("tuned"), tmp_path)
    sampler = LocalSampler(tiny_model, LocalSettings(device="cpu"), tokenizer)
    request = SampleRequest((5, 6, 7), max_tokens=6, seed=1)
    base, new, again = await asyncio.gather(*(sampler.sample(w, request) for w in (Weights(), tuned, Weights())))
    assert base.tokens == again.tokens == (await sampler.sample(Weights(), request)).tokens != new.tokens
    example = Example(tokens=request.prompt + new.tokens, spans=[(3, 9)])
    assert await sampler.score(tuned, example) == pytest.approx(new.logprobs, abs=1e-4)
    assert trainer.backward(Batch(examples=[example], divisor=1)) == [pytest.approx(new.logprobs, abs=1e-4)]


async def test_sampling_stops_at_the_stop_string_and_keeps_it(tiny_model, tokenizer):
    sampler = LocalSampler(tiny_model, LocalSettings(device="cpu"), tokenizer)
    free = await sampler.sample(Weights(), SampleRequest((5, 6), max_tokens=8, seed=0))
    stop = tokenizer.decode(free.tokens[2:4])
    assert (await sampler.sample(Weights(), SampleRequest((5, 6), 8, seed=0, stop=(stop,)))).tokens == free.tokens[:4]


@pytest.mark.parametrize(
    ("temperature", "top_p", "shares"),
    [(1, 1, [0.1, 0.6, 0.3]), (1, 0.8, [0, 2 / 3, 1 / 3]), (0.5, 1, [1 / 46, 36 / 46, 9 / 46])],
)
def test_draws_follow_the_distribution(temperature, top_p, shares):
    logprobs = sampling_logprobs(torch.tensor([0.1, 0.6, 0.3]).log(), temperature, top_p)
    assert logprobs.exp().tolist() == pytest.approx(shares)
    logits = torch.tensor([[0.1, 0.6, 0.3]]).log().expand(500, 3)
    drawn = [token for token, _ in draw(logits, [step / 500 for step in range(500)], temperature, top_p)]
    assert [drawn.count(token) / 500 for token in range(3)] == pytest.approx(shares, abs=0.005)


async def test_scoring_under_other_weights_does_not_disturb_a_generation(tiny_model, tokenizer, tmp_path):
    trainer = trainer_for(tiny_model, tmp_path)
    await trainer.step(random_batch(0), OptimizerSettings(learning_rate=0.1))
    tuned, sampler = (
        locate(await trainer.save("tuned"), tmp_path),
        LocalSampler(tiny_model, LocalSettings(device="cpu"), tokenizer),
    )
    request = SampleRequest((5, 6, 7), max_tokens=12, seed=1)
    alone, sampling = await sampler.sample(tuned, request), asyncio.create_task(sampler.sample(tuned, request))
    while not sampling.done():
        await sampler.score(Weights(), random_batch(0).examples[0])
    assert sampling.result().tokens == alone.tokens


def test_a_penalty_comes_off_each_tokens_advantage(tiny_model):
    trainer, example = trainer_for(tiny_model), Example(tokens=(5, 6, 7, 8), spans=[(2, 4)], advantage=1)

    def gradient(**changes):
        trainer.backward(Batch(examples=[example.model_copy(update=changes)], divisor=2))
        return torch.cat([value.grad.flatten() for value in trainer.parameters.values()])

    torch.testing.assert_close(gradient(penalties=(1.0, 3.0)), gradient(spans=((3, 4),), advantage=-2))


@pytest.mark.parametrize("shape", [{"temperature": 0.5}, {"top_p": 0.3}, {"temperature": 1.5, "top_p": 0.9}])
async def test_training_sees_the_distribution_that_was_sampled(tiny_model, tokenizer, shape):
    sampler = LocalSampler(tiny_model, LocalSettings(device="cpu"), tokenizer)
    plain, shaped = [await sampler.sample(Weights(), SampleRequest((5, 6, 7), 6, 0, **s)) for s in ({}, shape)]
    example = Example(tokens=(5, 6, 7, *shaped.tokens), spans=[(3, 9)], **shape)
    (trained,) = trainer_for(tiny_model).backward(Batch(examples=[example], divisor=6))
    assert trained == pytest.approx(shaped.logprobs, abs=1e-3)
    assert await sampler.score(Weights(), example) == pytest.approx(trained, abs=1e-3)
    assert shaped.logprobs != pytest.approx(plain.logprobs, abs=1e-3)


async def test_qwen3_5_is_sampled_as_one_batch_with_the_logprobs_of_plain_transformers(make_model, tokenizer):
    model = make_model("qwen3_5_text", **ARCHITECTURES["qwen3_5_text"])
    sampler, rows = LocalSampler(model, LocalSettings(device="cpu", sample_batch=6), tokenizer), []
    watch(sampler, rows)
    requests = [SampleRequest(tuple(range(100, 103 + 35 * (n % 3))), max_tokens=4 + 2 * n, seed=n) for n in range(9)]
    completions = await asyncio.gather(*(sampler.sample(Weights(), request) for request in requests))
    plain = transformers.AutoModelForCausalLM.from_pretrained(model)
    for request, completion in zip(requests, completions, strict=True):
        every = plain(torch.tensor([request.prompt + completion.tokens])).logits[0, len(request.prompt) - 1 :]
        expected = every.log_softmax(-1)[range(request.max_tokens), completion.tokens]
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-3)
    assert max(shape[0] for shape in rows) == 6


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("llama", {}), ("gemma2", {"final_logit_softcapping": 2.0}), ("granite", {"logits_scaling": 4.0})],
)
async def test_logits_exist_for_one_chunk_at_a_time_and_the_gradient_is_the_same(make_model, tmp_path, kind, changes):
    model = make_model(kind, **changes)
    trainer, rows = trainer_for(model, tmp_path), []
    trainer.model.get_output_embeddings().register_forward_hook(lambda *call: rows.append(call[2].shape[-2]))
    tokens = random.Random(0).choices(range(1000), k=500)
    batch = Batch(examples=[Example(tokens=tokens, spans=[(5, 500)])], divisor=495)
    await check_gradient(trainer, model, batch, tmp_path)
    assert max(rows) < 200


def test_many_sequences_with_common_prefixes_get_the_logits_of_each_alone(tiny_model):
    model, draws = load_base(tiny_model, LocalSettings(device="cpu")), random.Random(0)
    prompts = [[draws.randrange(5, 9) for _ in range(draws.randrange(2, 12))] for _ in range(4)]
    streams, decoder = [Stream(list(prompts[number % 4])) for number in range(19)], decoder_for(model, 1000)
    for _ in range(4):
        with torch.inference_mode():
            for stream, row in zip(streams, decoder.next_logits(streams), strict=True):
                assert torch.allclose(row, model(torch.tensor([stream.tokens])).logits[0, -1], atol=1e-4)
                stream.tokens.append(draws.randrange(5, 8))
