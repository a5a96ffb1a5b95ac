"""Micro-batches as prefix trees, so that what a group's rollouts have in common is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tgrpo.models.local.attention import additive_mask, mark_blocks
from tgrpo.models.local.model import layer_types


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


def pack(sequences: Sequence[tuple[int, ...]], max_nodes: int) -> Iterator[Pack]:
    """Yields packs of at most `max_nodes` nodes. A longer sequence gets a pack to itself."""
    current = Pack()
    previous: tuple[int, ...] = ()
    path: list[int] = []
    for member in sorted(range(len(sequences)), key=sequences.__getitem__):  # neighbours share the most
        sequence = sequences[member]
        differences = (i for i, (a, b) in enumerate(zip(previous, sequence, strict=False)) if a != b)
        shared = next(differences, min(len(previous), len(sequence)))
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


def takes_tree_masks(model: Any) -> bool:
    """Returns whether a branch of a packed tree gets the logits that it would get alone.

    ALiBi models, for one, do not.
    """
    if layer_types(model) != {"full_attention"}:
        return False
    branch = (5, 9, 10)
    (tree,) = pack([(5, *range(6, 38)), branch], 64)
    try:
        with torch.no_grad():
            alone = model(torch.tensor([branch], device=model.device)).logits[0, -1]
            packed = model(torch.tensor([tree.tokens], device=model.device), **tree_inputs(tree, model)).logits[0, -1]
    except (RuntimeError, TypeError, ValueError):
        return False
    return bool((alone - packed).abs().max() <= alone.abs().max() * (1e-4 if model.dtype == torch.float32 else 0.03))
