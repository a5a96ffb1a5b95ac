"""Ranking groups of answers from anywhere."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tgrpo.core.threads import in_thread
from tgrpo.data.rows import Row
from tgrpo.rewards.given_groups import AnswerGroup
from tgrpo.rewards.judging.ranking import Ranking, rank_group
from tgrpo.rewards.schedules import most_calls
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.configuring import Invocation
from tgrpo.session.ranking import checked_groups, ranking_workload, stop_if_none_was_judged, stream_groups, warn_about
from tgrpo.session.streaming import in_order
from tgrpo.session.workload import Workload

_WINDOW_GROUPS, _WINDOW_MATCHES, _WINDOW_CHARS = 512, 2048, 2**25  # the most that is read and not yet written


async def rank_rows(invocation: Invocation, rows: Sequence[Row], source: str) -> list[Ranking]:
    workload, rankings = ranking_workload(invocation), list[Ranking]()
    if groups := checked_groups(workload.spec.config, rows, source):
        await _rank(workload, iter(groups), len(groups), rankings.append)
    return rankings


async def rank_file(invocation: Invocation, file: Path, emit: Callable[[Ranking], None]) -> None:
    """Ranks a file's groups, and passes each to `emit`, in order, as soon as it is done.

    A file is checked whole before anything is paid for. A pipe is checked a row at a time.
    """
    workload = ranking_workload(invocation)
    groups, total = await in_thread(lambda: stream_groups(workload.spec.config, file))
    await _rank(workload, groups, total, emit)


async def _rank(workload: Workload, groups: Iterator[AnswerGroup], total: int, emit: Callable[[Ranking], None]) -> None:
    """`total` is 0 if it is not known."""
    outlines: list[Ranking] = []

    def emit_and_note(ranking: Ranking) -> None:
        emit(ranking)
        outlines.append(
            replace(
                ranking,
                rewards=None,
                advantages=None,
                answers=[],
                format=None,
                format_reasons=None,
                terms={},
                unsupported_claims=None,
            )
        )

    def share(group: AnswerGroup) -> float:
        matches = most_calls(workload.spec.config.reward, len(group.entries))
        chars = len(group.question.query) + sum(
            len(e.answer) + 2 * sum(len(use.result) for use in e.evidence) for e in group.entries
        )
        return max(1 / _WINDOW_GROUPS, matches / _WINDOW_MATCHES, chars / _WINDOW_CHARS)

    async def work(jobs: Jobs) -> None:
        await in_order(groups, partial(rank_group, jobs), emit_and_note, share)

    await workload.run(work, "ranking", lambda: (len(outlines), total))
    warn_about(outlines)
    stop_if_none_was_judged(workload.spec.config, outlines)
