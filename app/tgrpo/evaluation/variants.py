"""Sorting runs into variants, and naming each by the settings that set it apart."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tgrpo.core.text import digest, excerpt

_LONGEST_NAME = 3  # in settings


@dataclass(frozen=True)
class Measure:
    """What one run has of one metric."""

    scores: Mapping[str, float]  # by question; a single one if the metric has no questions
    curve: Mapping[int, float] = field(default_factory=dict)  # its mean, by step
    start: Mapping[str, float] = field(default_factory=dict)  # its scores before training, if those are known
    basis: str = ""  # what scored it. Two runs are compared only on one basis
    is_quality: bool = True  # and not a cost, or a sign of health
    step: int | None = None  # of `scores`, where it is whichever the user happened to evaluate
    is_a_share: bool = False  # it cannot pass 1. A quality whose scores never do is taken for one too
    unit: str = ""


@dataclass(frozen=True)
class StudiedRun:
    name: str
    seed: int
    settings: Mapping[str, Any]  # all that makes it this experiment, without its seed
    measures: Mapping[str, Measure]  # the most telling first
    is_finished: bool = True
    paths: Mapping[str, str] = field(default_factory=dict)  # of the files that `settings` has by their content


@dataclass(frozen=True)
class Variant:
    """Runs that differ only in their seed."""

    name: str
    runs: Sequence[StudiedRun]


def _written(value: object) -> str:
    text = "none" if value in (None, "", (), []) else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 48 and text.isprintable() else f"{excerpt(text, 32)} #{digest(text)[:4]}"


def _telling_keys(settings: Sequence[Mapping[str, Any]]) -> tuple[list[str], int]:
    """Returns the fewest settings that tell the variants apart, and how many others differ too."""

    def kinds(keys: Sequence[str]) -> int:
        return len({digest([each.get(key) for key in keys]) for each in settings})

    differing = [key for key in dict.fromkeys(key for each in settings for key in each) if kinds([key]) > 1]
    chosen = [] if len(differing) > _LONGEST_NAME else differing
    while kinds(chosen) < len(settings):
        chosen.append(max(differing, key=lambda key: kinds([*chosen, key])))
    return sorted(chosen, key=differing.index), len(differing) - len(chosen)


def variants_of(runs: Sequence[StudiedRun]) -> list[Variant]:
    """They stand in the order of their first runs. A run's name never names a variant."""
    grouped: dict[str, list[StudiedRun]] = {}
    for run in runs:
        grouped.setdefault(digest(sorted(run.settings.items())), []).append(run)
    keys, more = _telling_keys([own[0].settings for own in grouped.values()])

    def name(run: StudiedRun) -> str:
        written = " ".join(f"{key}={run.paths.get(key, '')}{_written(run.settings.get(key))}" for key in keys)
        return (written or "this variant") + f" (and {more} more)" * bool(more)

    names = {mark: name(own[0]) for mark, own in grouped.items()}
    alike = Counter(names.values())  # as 1 and "1" are written
    return [Variant(name + f" #{mark[:4]}" * (alike[name] > 1), grouped[mark]) for mark, name in names.items()]
