"""Micro-batches as prefix trees, so that what a group's rollouts have in common is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from operator import ne
from typing import Any

import torch

from tgrpo.models.local.attention import additive_mask, mark_blocks


@dataclass
class Pack:
    """Each distinct prefix is a node. `paths` gives, for each member sequence, the node of each of its tokens."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)

    @property
    def is_chain(self) -> bool:
        return self.depths[-1] == len(self.depths) - 1

    def visibility(self) -> torch.Tensor:
        """Returns a matrix that is true at [i, j] where node j is node i or one of its ancestors."""
        visible = torch.zeros(len(self.tokens), len(self.tokens), dtype=torch.bool)
        for path in self.paths.values():
            nodes = torch.tensor(path)
            visible[nodes[:, None], nodes] = True
        return visible.tril()


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Returns how many tokens two sequences have in common at their start."""
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


def pack(sequences: Sequence[tuple[int, ...]], max_nodes: int) -> Iterator[Pack]:
    """Yields packs of at most `max_nodes` nodes. A longer sequence gets a pack to itself."""
    current = Pack()
    previous: tuple[int, ...] = ()
    path: list[int] = []
    for member in sorted(range(len(sequences)), key=sequences.__getitem__):  # neighbours share the most
        sequence = sequences[member]
        shared = shared_length(previous, sequence)
        added = len(sequence) - shared
        # Another group's first sequence starts a pack of its own, so that its prompt is not computed in two.
        is_a_good_cut = 4 * shared < len(sequence) and 2 * len(current.tokens) >= max_nodes
        if current.tokens and added and (len(current.tokens) + added > max_nodes or is_a_good_cut):
            yield current
            current, shared = Pack(), 0
        path = path[:shared] + list(range(len(current.tokens), len(current.tokens) + len(sequence) - shared))
        current.tokens += sequence[shared:]
        current.depths += range(shared, len(sequence))
        current.paths[member] = path
        previous = sequence
    if current.tokens:
        yield current


def tree_inputs(tree: Pack, model: Any) -> dict[str, torch.Tensor]:
    visible = tree.visibility()
    mask = additive_mask(visible, model)[None, None]
    if model.device.type == "cpu":  # an accelerator is better served by one large kernel
        mark_blocks(mask, visible)
    return {"attention_mask": mask, "position_ids": torch.tensor([tree.depths], device=model.device)}
