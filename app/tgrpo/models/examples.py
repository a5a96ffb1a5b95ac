"""Training examples. The one-token shift between inputs and targets happens here and nowhere else."""

import random
from array import array
from collections.abc import Sequence
from itertools import chain

from tgrpo.core.records import Rollout
from tgrpo.core.schema import Floats, Record, Tokens
from tgrpo.core.settings.config import Config


class Clip(Record):
    """Bounds on PPO's ratio. `dual` bounds it from above where the advantage is negative."""

    low: float = 0.8
    high: float = 1.2
    dual: float = 3.0


class Example(Record):
    """One token sequence to train on, with the spans that count."""

    tokens: Tokens
    spans: tuple[tuple[int, int], ...]  # the [start, end) ranges of `tokens` that the policy wrote
    logprobs: Floats = array("d")  # the sampler's, one for each token in the spans
    advantage: float = 1.0
    penalties: Floats = array("d")  # if any, one for each token in the spans
    temperature: float = 1.0  # these two shaped the distribution that its tokens were sampled from
    top_p: float = 1.0

    @property
    def advantages(self) -> list[float]:
        return [self.advantage - penalty for penalty in self.penalties or [0.0] * len(self.positions)]

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(self.tokens[:-1])

    @property
    def targets(self) -> tuple[int, ...]:
        return tuple(self.tokens[1:])

    @property
    def positions(self) -> list[int]:
        """The indices of `inputs` and `targets` that are trained."""
        return list(chain.from_iterable(range(start - 1, end - 1) for start, end in self.spans))


class Batch(Record):
    """One optimizer step. The loss is the sum of the examples' token losses over `divisor`.

    With no `clip` a token's loss is -advantage x logprob. With one, it is PPO's clipped loss against
    the sampler's logprobs.
    """

    examples: tuple[Example, ...]
    divisor: int
    clip: Clip | None = None


def examples_of(rollout: Rollout, advantage: float = 1.0) -> list[Example]:
    """Returns one example for each call that nothing continues, so that every sampled id is trained exactly once.

    Say that calls 1 and 2 both continue call 0, and that call 3 starts afresh:

        call   continues   prompt ids   sampled ids
        0      none        10 11        20 21
        1      0           12           22
        2      0           13           23 24
        3      none        14           25

    Nothing continues calls 1, 2 and 3, so there are three examples. The ids in brackets are trained:

        10 11 [20 21] 12 [22]
        10 11  20 21  13 [23 24]
        14 [25]

    Call 0's ids are trained in the first example, and are only context in the second. The advantage belongs to the
    rollout, so all three carry it, and the loss is the same however the calls branch.
    """
    continued = {call.continues for call in rollout.calls}
    trained: set[int] = set()
    examples = []
    for leaf in (index for index in range(len(rollout.calls)) if index not in continued):
        tokens, logprobs, spans = array("i"), array("d"), []
        for index in rollout.path_to(leaf):
            call = rollout.calls[index]
            tokens.extend(call.prompt.tokens)
            if call.sampled and index not in trained:
                trained.add(index)
                spans.append((len(tokens), len(tokens) + len(call.sampled)))
                logprobs += call.logprobs
            tokens += call.sampled
        if spans:
            examples.append(Example(tokens=tokens[: spans[-1][1]], spans=spans, logprobs=logprobs, advantage=advantage))
    return examples


def batch_of(
    scored: Sequence[tuple[Rollout, float]], clip: Clip | None, *, keep_all: bool = False, **sampled_with: float
) -> Batch:
    """Returns one optimizer step's batch.

    Rollouts with no advantage are left out, but their tokens stay in the divisor.
    """
    examples = [
        example.model_copy(update=sampled_with)
        for rollout, advantage in scored
        if advantage or keep_all
        for example in examples_of(rollout, advantage)
    ]
    return Batch(examples=examples, divisor=sum(rollout.sampled_tokens for rollout, _ in scored), clip=clip)


def batches_of(groups: Sequence[Sequence[tuple[Rollout, float]]], config: Config) -> list[Batch]:
    """Returns a step's mini-batches.

    Whole groups are dealt out to the mini-batches. The ratio is clipped wherever it can differ from 1.
    """
    settings, clip = config.optimizer, None
    if config.pipeline.max_staleness or settings.mini_batches > 1:
        high = 1 + (settings.ratio_clip_high or settings.ratio_clip)
        clip = Clip(low=1 - settings.ratio_clip, high=high, dual=settings.dual_clip or Clip().dual)
    hands = (groups[first :: settings.mini_batches] for first in range(settings.mini_batches))
    sampled_with = config.rollout.model_dump(include={"temperature", "top_p"})
    return [
        batch_of([pair for group in hand for pair in group], clip, keep_all=settings.kl_coefficient > 0, **sampled_with)
        for hand in hands
    ]


def within(batch: Batch, max_tokens: int | None) -> Batch:
    """Leaves out the examples that are too long for the trainer. Part of one would be trained without its answer."""
    fitting = tuple(example for example in batch.examples if max_tokens is None or len(example.tokens) <= max_tokens)
    return batch.model_copy(update={"examples": fitting})


def supervised_batches(examples: Sequence[Example], epochs: int, size: int, seed: int) -> list[Batch]:
    draws = random.Random(seed)
    orders = [draws.sample(examples, len(examples)) for _ in range(epochs)]
    chunks = [order[start : start + size] for order in orders for start in range(0, len(order), size)]
    return [Batch(examples=chunk, divisor=sum(len(example.positions) for example in chunk)) for chunk in chunks]
