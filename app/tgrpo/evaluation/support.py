"""A further score for any benchmark: the share of an answer's claims that its own tool results support."""

from dataclasses import replace
from typing import Any

from tgrpo.core.records import Entry
from tgrpo.core.settings.config import Config
from tgrpo.evaluation.base import Benchmark, Case, ScoreRow
from tgrpo.rewards.jobs import support_kinds
from tgrpo.rewards.judging.sources import check_support
from tgrpo.runtime.jobs import Jobs

METRIC = "supported_claims"


def with_support(benchmark: Benchmark[Any], config: Config) -> Benchmark[Any]:
    """An answer that makes no claim has no such share, and stays out of its mean."""

    async def score(jobs: Jobs, case: Case[Any], entry: Entry) -> ScoreRow:
        row = await benchmark.score(jobs, case, entry)
        if (check := await check_support(jobs, "support", case.question, entry)) is None:
            return row
        row = {name: value for name, value in row.items() if (name, value) != ("status", "unscored")}
        return row | {METRIC: check.share, "unsupported_claims": check.unsupported}

    return replace(
        benchmark,
        score=score,
        metrics=(*benchmark.metrics, METRIC),
        calls=lambda case: benchmark.calls(case) + 1,
        other_kinds=(*benchmark.other_kinds, *support_kinds(config)),
    )
