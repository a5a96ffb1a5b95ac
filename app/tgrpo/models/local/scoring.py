"""The logprobs of examples' trained tokens, as they were when each was sampled."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch

from tgrpo.models.examples import Example
from tgrpo.models.local.architectures import rope_switch, takes_tree_masks
from tgrpo.models.local.logprobs import Head
from tgrpo.models.local.packing import Pack, pack, tree_inputs


class Part(NamedTuple):
    """Some of an example's trained tokens."""

    member: int  # the example's index
    trained: slice  # of its positions


class Scorer:
    """Scores a micro-batch at a time, with gradients if they are on."""

    def __init__(self, model: Any) -> None:
        self._model, self._head, self._switch = model, Head(model), rope_switch(model)

    def values(self, example: Example) -> list[float]:
        with torch.no_grad():
            return [
                value for scored in self.micro_batches([example], 0) for _, some in scored for value in some.tolist()
            ]

    def micro_batches(self, examples: Sequence[Example], max_tokens: int) -> Iterator[list[tuple[Part, torch.Tensor]]]:
        """Tokens sampled before LongRoPE's switch are scored without what follows it, as a part of their own."""
        early, late = list[tuple[Part, tuple[int, ...]]](), list[tuple[Part, tuple[int, ...]]]()
        for member, example in enumerate(examples):
            inputs, positions = example.inputs, example.positions
            count = bisect_left(positions, self._switch) if self._switch else len(positions)
            early += [(Part(member, slice(count)), inputs[: positions[count - 1] + 1])] if count else []
            late += [(Part(member, slice(count, None)), inputs)] if positions[count:] else []
        for side in (early, late):
            for tree in pack([inputs for _, inputs in side], max_tokens if takes_tree_masks(self._model) else 0):
                yield self._score(tree, {number: side[number][0] for number in tree.paths}, examples)

    def _score(
        self, tree: Pack, parts: dict[int, Part], examples: Sequence[Example]
    ) -> list[tuple[Part, torch.Tensor]]:
        """Logits are computed only at trained positions, and once where examples share a past and a token."""
        device, first, trained = self._model.device, examples[0], []
        for number, part in parts.items():
            example, path = examples[part.member], tree.paths[number]
            trained.append([(path[at], example.tokens[at + 1]) for at in example.positions[part.trained]])
        rows = {pair: row for row, pair in enumerate(dict.fromkeys(chain.from_iterable(trained)))}
        nodes, targets = zip(*rows, strict=True)
        tokens = torch.tensor([tree.tokens], device=device)
        states = self._head.states(tokens, nodes, **({} if tree.is_chain else tree_inputs(tree, self._model)))
        logprobs = self._head.logprobs(states, torch.tensor(targets, device=device), first.temperature, first.top_p)
        return [
            (part, logprobs[[rows[pair] for pair in own]]) for part, own in zip(parts.values(), trained, strict=True)
        ]
