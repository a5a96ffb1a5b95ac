"""Ranking groups of answers from anywhere."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.threads import in_thread
from tgrpo.data.rows import Row
from tgrpo.rewards.given_groups import AnswerGroup
from tgrpo.rewards.judging.ranking import Ranking, rank_group
from tgrpo.rewards.schedules import most_calls
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.configuring import Invocation
from tgrpo.session.ranking import Tally, checked_groups, ranking_workload, stream_groups
from tgrpo.session.streaming import in_order
from tgrpo.session.workload import Workload

_WINDOW_GROUPS, _WINDOW_MATCHES, _WINDOW_CHARS = 512, 2048, 2**25  # the most that is read and not yet written
Emit = Callable[[Ranking | InputError], None]


async def rank_rows(invocation: Invocation, rows: Sequence[Row], source: str) -> list[Ranking]:
    workload, results = ranking_workload(invocation), list[Ranking | InputError]()
    if groups := checked_groups(workload.spec.config, rows, source):
        await _rank(workload, iter(groups), len(groups), results.append)
    return [each for each in results if isinstance(each, Ranking)]


async def rank_file(invocation: Invocation, file: Path, emit: Emit) -> None:
    """Ranks a file's groups, and passes each to `emit`, in order, as soon as it is done.

    A file is checked whole before anything is paid for. A pipe goes on after a bad line, whose error is emitted.
    """
    workload = ranking_workload(invocation)
    groups, total = await in_thread(lambda: stream_groups(workload.spec.config, file))
    await _rank(workload, groups, total, emit)


async def _rank(workload: Workload, groups: Iterator[AnswerGroup | InputError], total: int, emit: Emit) -> None:
    """`total` is 0 if it is not known."""
    config, tally, first_error, bad_lines = workload.spec.config, Tally(), "", 0

    def emit_and_count(result: Ranking | InputError) -> None:
        nonlocal first_error, bad_lines
        emit(result)
        if isinstance(result, Ranking):
            tally.add(result)
        else:
            first_error, bad_lines = first_error or str(result), bad_lines + 1

    def share(group: AnswerGroup | InputError) -> float:
        if isinstance(group, InputError):
            return 1 / _WINDOW_GROUPS
        chars = len(group.question.query) + sum(
            len(e.answer) + 2 * sum(len(use.result) for use in e.evidence) for e in group.entries
        )
        matches = most_calls(config.reward, len(group.entries))
        return max(1 / _WINDOW_GROUPS, matches / _WINDOW_MATCHES, chars / _WINDOW_CHARS)

    async def work(jobs: Jobs) -> None:
        async def rank(group: AnswerGroup | InputError) -> Ranking | InputError:
            return group if isinstance(group, InputError) else await rank_group(jobs, group)

        await in_order(groups, rank, emit_and_count, share)

    await workload.run(work, "ranking", lambda: (tally.groups, total))
    tally.warn()
    tally.stop_if_none_was_judged(config)
    if bad_lines:
        raise InputError(f"{bad_lines:,} of {bad_lines + tally.groups:,} lines were not ranked. {first_error}")
