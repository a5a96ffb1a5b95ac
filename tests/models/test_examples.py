"""From a rollout's tree of model calls to training examples."""

import itertools
import random
import zlib

import pytest
import torch

from tests.models.test_local_policy import ADAM, random_batch, trainer_for
from tgrpo.core.records import Message, ModelCall, Prompt, Rollout, Weights
from tgrpo.models.examples import Clip, batch_of, examples_of

REPLY = Message(role="assistant", content="")


def rollout_of(*calls):
    """Each call is the index that it continues, its prompt ids and its sampled ids. An id decides its logprob."""
    made = [
        ModelCall(
            continues=continues,
            prompt=Prompt(tokens=prompt),
            sampled=sampled,
            logprobs=[-10 - token / 100 for token in sampled],
            reply=REPLY,
        )
        for continues, prompt, sampled in calls
    ]
    return Rollout(weights=Weights(), calls=made)


def random_tree(seed):
    """No id occurs twice. Some calls sample nothing, and some add nothing to the prompt."""
    draws, ids, calls = random.Random(seed), itertools.count(3), []
    for index in range(draws.randint(1, 12)):
        continues = draws.choice([None, *range(index), *[index - 1] * index])
        prompt = list(itertools.islice(ids, draws.randint(continues is None, 4)))
        calls.append((continues, prompt, list(itertools.islice(ids, draws.randint(0, 4)))))
    return calls


def context_of(calls, index):
    """Returns the ids that a call's sampler was sent."""
    continues, prompt, _ = calls[index]
    return prompt if continues is None else context_of(calls, continues) + calls[continues][2] + prompt


def one_row_a_call(calls):
    return [(None, context_of(calls, index), sampled) for index, (_, _, sampled) in enumerate(calls)]


def test_the_worked_example_of_the_docstring():
    rollout = rollout_of((None, [10, 11], [20, 21]), (0, [12], [22]), (0, [13], [23, 24]), (None, [14], [25]))
    assert [(list(example.tokens), example.spans) for example in examples_of(rollout)] == [
        ([10, 11, 20, 21, 12, 22], ((2, 4), (5, 6))),
        ([10, 11, 20, 21, 13, 23, 24], ((5, 7),)),
        ([14, 25], ((1, 2),)),
    ]


def test_the_shift():
    (example,) = examples_of(rollout_of((None, [1, 2], [3]), (0, [4], [5])))
    assert (example.inputs, example.targets, example.positions) == ((1, 2, 3, 4), (2, 3, 4, 5), [1, 3])


def test_each_sampled_id_is_trained_once_after_what_its_sampler_saw_and_no_other_is():
    for seed in range(500):
        calls = random_tree(seed)
        batch = batch_of([(rollout_of(*calls), 0.7)], None)
        trained = [
            (example.targets[position], example.inputs[: position + 1], logprob, advantage)
            for example in batch.examples
            for position, logprob, advantage in zip(
                example.positions, example.logprobs, example.advantages, strict=True
            )
        ]
        expected = [
            (token, (*context_of(calls, index), *sampled[:place]), -10 - token / 100, 0.7)
            for index, (_, _, sampled) in enumerate(calls)
            for place, token in enumerate(sampled)
        ]
        assert sorted(trained) == expected, seed
        assert batch.divisor == len(expected), seed
        assert len(batch.examples) <= len(calls) - len({continues for continues, *_ in calls} - {None}), seed


@pytest.mark.anyio
@pytest.mark.parametrize("clip", [None, Clip()])
async def test_the_gradient_is_the_same_however_a_rollout_is_split(tiny_model, tmp_path, clip):
    gradients = []
    for split in (list, one_row_a_call):
        trainer = trainer_for(tiny_model, tmp_path)
        await trainer.step(random_batch(0), ADAM)  # a fresh LoRA is zero, which would hide half of the gradient
        scored = [(rollout_of(*split(random_tree(seed))), random.Random(seed).gauss(0, 1)) for seed in range(8)]
        trainer.backward(batch_of(scored, clip))
        gradients.append({name: value.grad.clone() for name, value in trainer.parameters.items()})
    assert sum(float(gradient.abs().sum()) for gradient in gradients[0].values()) > 0.01
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def stored_size(calls):
    """Returns the journal's bytes for a chain in which each call adds 400 ids and samples 100, with their text."""
    draws, rollout = random.Random(0), Rollout(weights=Weights(), calls=())
    for _ in range(calls):
        told, sampled = (draws.choices(range(49_000), k=count) for count in (400, 100))
        result, reply = (" ".join(f"{token:x}" for token in ids) for ids in (told, sampled))
        unsent = Prompt(messages=[Message(role="tool", content=result)], tokens=told)
        logprobs = [-draws.random() for _ in sampled]
        rollout = rollout.model_copy(update={"unsent": unsent})
        rollout = rollout.with_call(sampled, logprobs, Message(role="assistant", content=reply))
    return len(zlib.compress(rollout.model_dump_json().encode(), 1))


def test_a_chains_stored_size_is_linear_in_its_tokens():
    assert stored_size(50) == pytest.approx(10 * stored_size(5), rel=0.1)
