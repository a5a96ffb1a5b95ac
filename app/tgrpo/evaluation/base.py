"""What a benchmark declares: how to load it, score one answer, and summarise."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from tgrpo.core import registry
from tgrpo.core.records import Entry, Question
from tgrpo.evaluation.prompts import JudgePrompt, Templates
from tgrpo.evaluation.sources import Published
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import AnyKind

Material = TypeVar("Material")
ReadQuestions = Callable[[Path], list[Question]]
"""The reader of files of questions, with the caller's `data.columns`."""

ScoreRow = dict[str, Any]
"""One question's scores, as a line of the results file."""

_FLOOR = 0.05
EVALUATIONS = "evaluations"  # the folder, under the output folder, that `tgrpo eval run` writes to
DR_TULU = ("scholarqa", "healthbench", "researchqa", "race", "genetic-diseases", "simpleqa", "2wiki", "webwalkerqa")
_OTHER_NAMES = {
    **dict.fromkeys(("scholarqacs2", "sqa", "sqav2"), "scholarqa"),
    **dict.fromkeys(("drb", "deepresearchbench"), "race"),
    "geneticdiseasesqa": "genetic-diseases",
    "webwalker": "webwalkerqa",
}


@dataclass(frozen=True)
class Case(Generic[Material]):
    """A question, with whatever else scoring its answer takes."""

    question: Question
    material: Material
    templates: Templates = field(default_factory=dict, repr=False)
    judge_digest: str = ""  # of the judge's settings and server


@dataclass(frozen=True, kw_only=True)
class Benchmark(Generic[Material]):
    """A set of questions, and the way that answers to them are scored."""

    load: Callable[[Path, ReadQuestions], Sequence[Case[Material]]]
    score: Callable[[Jobs, Case[Material], Entry], Awaitable[ScoreRow]]  # it may let a job's failure pass up
    metrics: tuple[str, ...]  # the fields of a row that are averaged, with the headline first
    summarise: Callable[[Sequence[ScoreRow]], Mapping[str, Any]] = lambda rows: {}  # any figures beside those means
    # Once all have been answered: returns rows with any scores that are quicker to compute for many at once.
    score_together: Callable[[Sequence[Case[Any]], Sequence[ScoreRow]], Awaitable[Sequence[ScoreRow]]] | None = None
    calls: Callable[[Case[Material]], float] = lambda case: 1  # to a judge, for one answer, about
    data: Path  # where its data is unless the caller says otherwise
    published: tuple[Published, ...] = ()  # the files to download if the caller names none
    prompts: tuple[JudgePrompt, ...] = ()
    other_kinds: tuple[AnyKind, ...] = ()  # of the jobs that `score` calls
    optional_kinds: tuple[AnyKind, ...] = ()  # of those that it calls only when a flag asks for them
    request: str = ""  # what the agent is told after each question
    needs_citations: bool = False
    clips_means: bool = False  # to between 0 and 1
    folder: str = f"{EVALUATIONS}/journals"  # under the output folder. Benchmarks that share one share their answers.
    config: str | None = None  # that a base model answers under, unless the caller names one
    settings: Mapping[str, Any] = field(default_factory=dict)  # that it always needs

    @property
    def kinds(self) -> tuple[AnyKind, ...]:
        return (*(prompt.kind for prompt in self.prompts), *self.other_kinds)


def benchmark_name(written: str) -> str | None:
    """Returns the name that a benchmark has here, however its case and dashes are written, or None if there is none."""
    names = {name.replace("-", ""): name for name in registry.names("benchmarks")} | _OTHER_NAMES
    return names.get(re.sub(r"[-_ ]", "", written.lower()))


def benchmark_named(name: str) -> Benchmark[Any]:
    return cast(Benchmark[Any], registry.load("benchmarks", name))


def is_on_the_floor(means: Iterable[float]) -> bool:
    """Returns whether nobody scores in a metric, as in exact match on long answers. It then makes a poor headline."""
    return all(abs(mean) < _FLOOR for mean in means)
