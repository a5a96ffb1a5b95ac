"""What a benchmark declares: how to load it, score one answer, and summarise."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from tgrpo import registry
from tgrpo.errors import InputError
from tgrpo.jobs.client import Jobs
from tgrpo.jobs.kinds import AnyKind
from tgrpo.records import Entry, Question
from tgrpo.text import suggestion

Material = TypeVar("Material")
ReadQuestions = Callable[[Path], list[Question]]
"""The reader of files of questions, with the caller's `data.columns`."""

ScoreRow = dict[str, Any]
"""One question's scores, as a line of the results file. It has the question's "id"."""


@dataclass(frozen=True)
class Case(Generic[Material]):
    """A question, with whatever else scoring its answer takes."""

    question: Question
    material: Material


@dataclass(frozen=True)
class Benchmark(Generic[Material]):
    """A set of questions, and the way that answers to them are scored."""

    load: Callable[[Path, ReadQuestions], Sequence[Case[Material]]]
    score: Callable[[Jobs, Case[Material], Entry], Awaitable[ScoreRow]]
    summarise: Callable[[Sequence[ScoreRow]], Mapping[str, Any]]
    data: Path  # where its data is unless the caller says otherwise
    folder: str  # for its results, under the output folder. Benchmarks that share one share their answers.
    kinds: tuple[AnyKind, ...] = ()  # of the jobs that `score` calls
    optional_kinds: tuple[AnyKind, ...] = ()  # of those that its command calls only on request
    config: str | None = None  # that a base model answers under, unless the caller names one
    settings: Mapping[str, Any] = field(default_factory=dict)  # that it always needs


def benchmark_named(name: str) -> Benchmark[Any]:
    if name not in (known := registry.names("benchmarks")):
        raise InputError(f"There is no benchmark {name}.{suggestion(name, known)} Choose from: {', '.join(known)}.")
    return cast(Benchmark[Any], registry.load("benchmarks", name))
