"""Comparing two evaluations: by their scores, and on request by matches between their answers."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tgrpo.core import registry
from tgrpo.core.errors import JOB_FAILED, InputError, Stopped
from tgrpo.core.intervals import share_interval
from tgrpo.core.log import log
from tgrpo.core.records import Entry, Trajectory
from tgrpo.evaluation.comparison import Comparison, HeadToHead, Pair, compare, conclusion, paired
from tgrpo.evaluation.outcomes import read_outcomes
from tgrpo.rewards.jobs import MATCH, support_kinds
from tgrpo.rewards.judging.duels import share_won
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.configuring import EVALUATION, Invocation
from tgrpo.session.ranking import ranking_workload


async def compare_evaluations(a: Path, b: Path, judging: Invocation | None = None) -> tuple[Comparison, str]:
    """Returns the comparison, and what it shows in words. With `judging`, its judge plays the two head to head."""
    first, second = read_outcomes(a), read_outcomes(b)
    comparison = compare(first, second, await _head_to_head(judging, paired(first, second)[0]) if judging else None)
    return comparison, conclusion(comparison)


async def _head_to_head(invocation: Invocation, all_pairs: Sequence[Pair]) -> HeadToHead:
    pairs = [(a, b) for a, b in all_pairs if b.question.query and a.answer is not None and b.answer is not None]
    if len(pairs) < 2:
        raise InputError(
            f"--head-to-head needs both sides' answers to at least 2 questions, and these results hold {len(pairs)}. "
            "Those of `tgrpo eval run` always have their answers."
        )
    workload = ranking_workload(invocation.with_defaults(EVALUATION.values))
    workload = replace(workload, kinds=[MATCH, *support_kinds(workload.spec.config)])
    judge, failures = workload.spec.config.judge, list[str]()
    if registry.spec("judges", judge.backend).is_local and not all(
        b.question.rubrics or (b.question.answers and judge.show_references) for _, b in pairs
    ):
        raise InputError("The local judge needs rubrics, and some of these questions have none. Name another --judge.")
    log.info(
        f"{judge.backend}:{judge.model} will play {len(pairs):,} pairs both ways. --judge or --config names another."
    )

    if judge.sees == "trajectory" and any((a.evidence is None) != (b.evidence is None) for a, b in pairs):
        log.warning("Only one side's results hold its tool calls, so the judge sees both sides' answers alone.")

    async def share(jobs: Jobs, pair: Pair) -> float | None:
        try:
            return (await share_won(jobs, "duel", pair[1].question, *_entries(pair)[::-1])).share
        except JOB_FAILED as error:
            failures.append(str(error))
            return None

    shares = await workload.for_each(pairs, share, "playing head to head")
    known = [(won, bool(a.answer and b.answer)) for won, (a, b) in zip(shares, pairs, strict=True) if won is not None]
    contested = [won for won, both in known if both]
    if failures and not contested:
        raise Stopped(f"The judge could decide none of the matches. {failures[0]}")
    return HeadToHead(
        win_rate=share_interval([won for won, _ in known]),
        win_rate_both_answered=statistics.fmean(contested) if contested else None,
        questions=len(known),
        failed=len(failures),
        judge=f"{judge.backend}:{judge.model}",
    )


def _entries(pair: Pair) -> list[Entry]:
    """Evidence is shown only if both sides have theirs, since an answer without any would look invented."""
    has_evidence = all(side.evidence is not None for side in pair)
    trajectories = (Trajectory(messages=(), evidence=side.evidence) if has_evidence else None for side in pair)
    return [Entry(answer=side.answer or "", trajectory=each) for side, each in zip(pair, trajectories, strict=True)]
