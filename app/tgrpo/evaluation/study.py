"""Which variant is better: each one's mean over its seeds, and the differences that the runs can show."""

import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

import numpy

from tgrpo.core.intervals import never_certain
from tgrpo.core.schema import Record
from tgrpo.evaluation.base import is_on_the_floor
from tgrpo.evaluation.seeds import Table, gain_over_seeds, mean_over_seeds
from tgrpo.evaluation.variants import Measure, StudiedRun, Variant, variants_of

FEWEST_SEEDS = 3  # for a difference to be claimed
_MOST_SENTENCES = 6
Scores = Mapping[str, float]
Seeds = Sequence[Sequence[Measure]]  # for each seed, its runs' measures


class Estimate(Record):
    """One variant's mean of one metric. With one seed it has no interval."""

    variant: str
    metric: str
    runs: int  # with different seeds
    mean: float
    low: float | None
    high: float | None
    seeds: tuple[float, ...]  # each one's own mean
    curve: tuple[tuple[int, float, float, float], ...]  # at each step that all seeds have: mean, lowest and highest


class Gain(Record):
    """B's mean less A's. The intervals of all pairs on one metric hold together, at 95%."""

    metric: str
    a: str
    b: str
    mean: float
    low: float | None
    high: float | None
    verdict: str  # higher, lower, not shown, too few runs, or not comparable


class Study(Record):
    variants: dict[str, tuple[str, ...]]  # each one's runs
    qualities: tuple[str, ...]  # the metrics that say how good a variant is, with the headline first
    labels: dict[str, str]  # each metric in words
    estimates: tuple[Estimate, ...]
    gains: tuple[Gain, ...]
    starts: dict[str, float]  # each metric's mean before training, where the runs have it
    conclusion: tuple[str, ...]
    notes: tuple[str, ...]


def _counted(variant: Variant) -> Sequence[StudiedRun]:
    """A run that has not finished would be taken for a bad seed, so it counts only if none has."""
    return [run for run in variant.runs if run.is_finished] or variant.runs


def _seeds_of(variant: Variant, metric: str) -> Seeds:
    by_seed: dict[int, list[Measure]] = {}
    for run in _counted(variant):
        if (measure := run.measures.get(metric)) and measure.scores:
            by_seed.setdefault(run.seed, []).append(measure)
    return list(by_seed.values())


def _shared(*sides: Seeds) -> list[str]:
    """Returns the questions that every run has."""
    asked = [set(measure.scores) for seeds in sides for repeats in seeds for measure in repeats]
    return sorted(set.intersection(*asked))


def _bases(*sides: Seeds) -> set[str]:
    return {measure.basis for seeds in sides for repeats in seeds for measure in repeats}


def _table(seeds: Seeds, questions: Collection[str]) -> Table:
    """Repeats of one seed are not independent, so they make one row."""
    rows = [numpy.mean([[each.scores[key] for key in questions] for each in repeats], 0) for repeats in seeds]
    return numpy.array(rows, dtype=float)


def _estimate(variant: str, metric: str, seeds: Seeds, questions: Collection[str]) -> Estimate:
    table, curves = _table(seeds, questions), [measure.curve for repeats in seeds for measure in repeats]
    low = high = None
    if len(table) > 1:
        interval, measure = mean_over_seeds(table), seeds[0][0]
        is_a_share = (measure.is_quality or measure.is_a_share) and 0 <= table.min() <= table.max() <= 1
        if is_a_share and len(questions) > 1:
            interval = never_certain(interval, len(questions))
        low = max(interval.low, 0) if table.min() >= 0 else interval.low
        high = min(interval.high, 1) if is_a_share else interval.high
    steps = sorted(set(curves[0]).intersection(*curves))
    at_steps = ((step, [curve[step] for curve in curves]) for step in steps)
    return Estimate(
        variant=variant,
        metric=metric,
        runs=len(table),
        mean=table.mean(),
        low=low,
        high=high,
        seeds=table.mean(1).tolist(),
        curve=[(step, statistics.fmean(values), min(values), max(values)) for step, values in at_steps],
    )


def _gains(metric: str, seeds: Mapping[str, Seeds]) -> Iterator[Gain]:
    """Bonferroni's correction widens the intervals, or else some pair among many would differ by chance."""
    for (a, one), (b, two) in combinations(seeds.items(), 2):
        if not (questions := _shared(one, two)):
            continue
        tables, low, high = (_table(one, questions), _table(two, questions)), None, None
        if len(_bases(one, two)) > 1:
            verdict = "not comparable"
        elif min(len(one), len(two)) < FEWEST_SEEDS:
            verdict = "too few runs"
        else:
            interval = gain_over_seeds(*tables, level=1 - 0.05 / math.comb(len(seeds), 2))
            low, high = interval.low, interval.high
            verdict = "higher" if low > 1e-9 else "lower" if high < -1e-9 else "not shown"
        yield Gain(
            metric=metric, a=a, b=b, mean=tables[1].mean() - tables[0].mean(), low=low, high=high, verdict=verdict
        )


def _conclusion(metric: str | None, gains: Sequence[Gain]) -> Iterator[str]:
    if metric is None:
        yield (
            "Nothing here says which variant is better, since rewards rank answers only within a group. "
            "Evaluate the runs with `tgrpo eval run`, or give them a validation.path."
        )
        return
    shown = sorted((gain for gain in gains if gain.verdict in ("higher", "lower")), key=lambda gain: -abs(gain.mean))
    for gain in shown[:_MOST_SENTENCES]:
        better, worse = (gain.b, gain.a) if gain.mean > 0 else (gain.a, gain.b)
        low, high = sorted(abs(end or 0) for end in (gain.low, gain.high))
        yield f"In {metric}, {better} beats {worse} by {abs(gain.mean):.3f} ({low:.3f} to {high:.3f})."
    if len(shown) > _MOST_SENTENCES:
        yield f"{len(shown) - _MOST_SENTENCES} more pairs differ."
    sentences = {
        "not shown": "no difference is shown: the gap may be chance",
        "too few runs": f"there are too few runs to tell: each variant needs {FEWEST_SEEDS} seeds",
        "not comparable": "the scores cannot be compared, since different judges or questions gave them",
    }
    for verdict, sentence in sentences.items():
        if count := sum(gain.verdict == verdict for gain in gains):
            among = "" if len(gains) == 1 else f", for {count} of {len(gains)} pairs of variants"
            yield f"In {metric}{among}, {sentence}."


def _notes(variants: Sequence[Variant]) -> Iterator[str]:
    for variant in variants:
        counted = _counted(variant)
        if left_out := [run.name for run in variant.runs if run not in counted]:
            yield f"Left out, since they have not finished: {', '.join(left_out)}."
        elif not counted[0].is_finished:
            yield f"No run of {variant.name} has finished, so its figures are those so far."
        if len({run.seed for run in counted}) < len(counted):
            yield f"Some runs of {variant.name} have the same seed, and count as one."


def _uneven(variants: Sequence[Variant], qualities: Sequence[str]) -> Iterator[str]:
    """Tells of the runs that have no part in a score, and of a mean over different steps."""
    runs, lacking = [run for variant in variants for run in _counted(variant)], dict[str, list[str]]()
    for metric in qualities:
        if names := [run.name for run in runs if not (metric in run.measures and run.measures[metric].scores)]:
            lacking.setdefault(", ".join(names), []).append(metric)
    for listed, metrics in lacking.items():
        yield f"Left out of {', '.join(metrics)}, since they have no such score: {listed}."
    for variant in variants:
        steps = {metric: {each.step for own in _seeds_of(variant, metric) for each in own} for metric in qualities}
        if mixed := [metric for metric, own in steps.items() if len(own) > 1]:
            yield f"The runs of {variant.name} have {', '.join(mixed)} from different steps. Evaluate the same in each."


def _label(metric: str, runs: Sequence[StudiedRun]) -> str:
    units = " or ".join(sorted({run.measures[metric].unit for run in runs if metric in run.measures}))
    return metric.removeprefix("cost/").replace("_", " ").replace("/", " ", 1) + f" ({units})" * bool(units)


def study_of(runs: Sequence[StudiedRun]) -> Study:
    variants, estimates, gains, starts = variants_of(runs), list[Estimate](), list[Gain](), {}
    measures = {metric: measure for run in runs for metric, measure in run.measures.items()}
    notes, coverage = list(_notes(variants)), dict[str, int]()
    for metric in measures:
        seeds = {variant.name: found for variant in variants if (found := _seeds_of(variant, metric))}
        for name, own in list(seeds.items()):
            if len(_bases(own)) > 1 or not (questions := _shared(own)):
                notes.append(f"The runs of {name} have {metric} from different judges or questions, so it is left out.")
                del seeds[name]
            else:
                estimates.append(_estimate(name, metric, own, questions))
                coverage[metric] = coverage.get(metric, 0) + len(own)
        gains += _gains(metric, seeds)
        counted = [measure for own in seeds.values() for repeats in own for measure in repeats]
        if (known := [each.start for each in counted if each.start]) and len(_bases(*seeds.values())) == 1:
            starts[metric] = statistics.fmean(statistics.fmean(scores.values()) for scores in known)
    qualities = sorted(
        (name for name in coverage if measures[name].is_quality),
        key=lambda name: (-coverage[name], is_on_the_floor(each.mean for each in estimates if each.metric == name)),
    )
    headline = next(iter(qualities), None)
    return Study(
        variants={variant.name: [run.name for run in variant.runs] for variant in variants},
        qualities=qualities,
        labels={metric: _label(metric, runs) for metric in measures},
        estimates=sorted(estimates, key=lambda each: each.metric not in qualities),
        gains=gains,
        starts=starts,
        conclusion=_conclusion(headline, [gain for gain in gains if gain.metric == headline]) if variants[1:] else (),
        notes=[*notes, *_uneven(variants, qualities)],
    )
