"""Sufficient and insufficient contexts. Neither the number of passages nor their order depends on the label."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tgrpo.data.grounded.raw import RawQuestion
from tgrpo.data.search.retrievers import Retriever

CHUNK_WORDS, OVERLAP_WORDS = 384, 48  # about 512 and 64 tokens


@dataclass(frozen=True)
class Chunk:
    """A passage that can be retrieved, and the sentences or paragraphs in it."""

    text: str
    units: frozenset[str]


def pieces(unit: str) -> list[str]:
    words = unit.split()
    return [" ".join(words[start : start + CHUNK_WORDS]) for start in range(0, len(words), CHUNK_WORDS)]


def chunks_of(question: RawQuestion) -> list[Chunk]:
    """Cuts sections into chunks of whole units, so that evidence is split only if it is longer than a chunk."""
    chunks = []
    for title, units in question.sections:
        runs: list[list[str]] = [[]]
        for piece in (piece for unit in units for piece in pieces(unit)):
            if runs[-1] and sum(len(text.split()) for text in [*runs[-1], piece]) > CHUNK_WORDS:
                last = runs[-1][-1]
                runs.append([last] if len(last.split()) <= OVERLAP_WORDS else [])
            runs[-1].append(piece)
        chunks += [Chunk(f"{title}: {' '.join(run)}".removeprefix(": "), frozenset(run)) for run in runs if run]
    return list(dict.fromkeys(chunks))


@dataclass(frozen=True)
class _Material:
    question: RawQuestion
    chunks: list[Chunk]
    evidence: list[str]
    gold: set[int]
    size: int  # of its context, whatever its label

    def covered(self, chosen: Sequence[int]) -> list[str]:
        return [unit for unit in self.evidence if any(unit in self.chunks[index].units for index in chosen)]

    def cover(self, order: Sequence[int]) -> list[int]:
        """Returns gold chunks in rank order, each adding evidence."""
        chosen: list[int] = []
        for index in order:
            if len(self.covered([*chosen, index])) > len(self.covered(chosen)):
                chosen.append(index)
        return chosen


def _material(question: RawQuestion, passages: int, *, plain: bool) -> _Material | None:
    chunks, evidence = chunks_of(question), [piece for unit in question.evidence for piece in pieces(unit)]
    gold = {index for index, chunk in enumerate(chunks) if any(unit in chunk.text for unit in evidence)}
    size = min(passages, len(chunks) - (0 if plain else len(gold)))
    # Decided before labels are drawn, so that being left out says nothing about a label.
    too_small = not size or (question.needs_all and not plain and len(gold) > size)
    can_be_labelled = question.unanswerable or (gold and question.answers)
    return _Material(question, chunks, evidence, gold, size) if can_be_labelled and not too_small else None


def build_rows(
    questions: Sequence[RawQuestion],
    retrievers: Sequence[Retriever],
    passages: int,
    insufficient: float | None,
    seed: int,
    *,
    paired: bool = False,
) -> Iterator[dict[str, Any]]:
    """Yields a row for each context.

    With no `insufficient` share, this is a test split: plain retrieval, labelled by what it happens to find.
    """
    materials = [
        material for question in questions if (material := _material(question, passages, plain=insufficient is None))
    ]
    draws, names = random.Random(seed), Counter[str]()
    answerable = [index for index, material in enumerate(materials) if not material.question.unanswerable]
    wanted = round((insufficient or 0) * len(materials)) - (len(materials) - len(answerable))
    withheld = set(draws.sample(answerable, max(wanted, 0)))
    if paired:  # each question comes with and without its evidence, so the question alone never shows the label
        materials = [material for material in materials for _ in range(1 if material.question.unanswerable else 2)]
        withheld = {index for index in range(1, len(materials)) if materials[index] is materials[index - 1]}
    for index, material in enumerate(materials):
        question, contexts = material.question, set[tuple[int, ...]]()
        for retriever in retrievers:
            order = retriever(question.query, tuple(chunk.text for chunk in material.chunks))
            if insufficient is not None:
                gold = [] if question.unanswerable or index in withheld else material.cover(order)
                order = gold + [chunk for chunk in order if chunk not in material.gold]
            contexts.add(tuple(sorted(order[: material.size])))
        for context in sorted(contexts):
            found = material.covered(context)
            enough = not question.unanswerable and (found == material.evidence or not question.needs_all)
            names[question.id] += 1
            yield {
                "id": question.id + (f"-{names[question.id]}" if names[question.id] > 1 else ""),
                "query": question.query,
                "passages": [material.chunks[chunk].text for chunk in draws.sample(context, len(context))],
                "evidence": found if enough else [],
                "answers": list(question.answers),
            }
