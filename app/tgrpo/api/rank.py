"""Ranking groups of answers from anywhere."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

from tgrpo.agents.tasks.base import task_for, thinking_is_on
from tgrpo.core.errors import Stopped
from tgrpo.core.log import log
from tgrpo.core.records import Question
from tgrpo.core.settings.config import Config
from tgrpo.core.text import digest
from tgrpo.core.threads import in_thread
from tgrpo.data.questions import QuestionReader, columns_in, question_layout
from tgrpo.data.rows import Row, stream_rows
from tgrpo.rewards.given_groups import CANDIDATE_COLUMNS, AnswerGroup, answer_groups_from
from tgrpo.rewards.judging.ranking import Ranking, rank_group
from tgrpo.rewards.schedules import most_calls
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.keys import deciding_settings
from tgrpo.runtime.kinds import judging_kinds
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.configuring import Invocation, spec_for
from tgrpo.session.folders import JOURNAL
from tgrpo.session.streaming import in_order
from tgrpo.session.tool_definitions import with_tool_definitions
from tgrpo.session.workload import Workload, cache_folder
from tgrpo.training.inputs import check_each_rewardable, check_rewardable
from tgrpo.training.learning import NO_SIGNAL_CAUSES
from tgrpo.training.narration import HARD_FALLBACK

Say = Literal["all", "warnings", "nothing"]
_WINDOW_GROUPS, _WINDOW_MATCHES, _WINDOW_CHARS = 512, 2048, 2**25  # the most that is read and not yet written
_FORMAT_1_JUDGE = ("backend", "model", "max_input_tokens", "logprobs", "coverage_threshold")


def ranking_workload(invocation: Invocation) -> Workload:
    """Returns the place where verdicts are kept: one journal for each judge, shared by every command and process."""
    config = with_tool_definitions(invocation, invocation.with_fixed({"rubrics.evolve": False}).config())
    judge = {key: value for key, value in deciding_settings(RunSpec(config=config)).items() if key.startswith("judge.")}
    spec = spec_for(config, invocation.environment, uses_tools=False)
    return Workload(invocation, cache_folder() / "verdicts" / digest(judge), spec, judging_kinds(config), shared=True)


def checked_groups(config: Config, rows: Sequence[Row], source: Path | str, *, say: Say = "all") -> list[AnswerGroup]:
    """Reads the rows, and raises if the config's reward could not be computed for one of them."""
    reader = QuestionReader(columns_in(rows, config.data.columns, source, strict=True))
    _check(config, groups := list(_groups(config, rows, reader)), reader, source, say)
    return groups


def _groups(config: Config, rows: Iterable[Row], reader: QuestionReader) -> Iterator[AnswerGroup]:
    return answer_groups_from(rows, task_for(config), reader, thinks=thinking_is_on(config))


def _check(config: Config, groups: Iterable[AnswerGroup], reader: QuestionReader, source: Path | str, say: Say) -> int:
    """Checks and counts groups, without keeping their texts."""
    questions, largest = [], 0
    for group in groups:
        filled = {name: getattr(group.question, name)[:1] for name in ("rubrics", "answers", "passages", "evidence")}
        questions.append(Question(id=group.question.id, query="", **filled))
        largest = max(largest, len(group.entries))
    if say == "all":
        reader.report(questions, source)
    check_rewardable(config, questions, largest, source)
    return len(questions)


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
    config = workload.spec.config
    judge = {f"judge.{name}": getattr(config.judge, name) for name in _FORMAT_1_JUDGE}
    judge["judge.max_input_tokens"] = config.judge.max_input_tokens or 30_000
    earlier = cache_folder() / "rank" / digest(judge, os.path.realpath(file)) / JOURNAL  # noqa: ASYNC240 - version 0.1 kept one for each file
    groups, total = await in_thread(lambda: (_file_groups if file.is_file() else _piped_groups)(config, file))
    await _rank(replace(workload, earlier_journal=earlier), groups, total, emit)


def _file_groups(config: Config, file: Path) -> tuple[Iterator[AnswerGroup], int]:
    rows = partial(stream_rows, file, question_layout(config.data, CANDIDATE_COLUMNS))
    reader = QuestionReader(columns_in(rows(), config.data.columns, file, strict=True))
    total = _check(config, _groups(config, rows(), reader), reader, file, "all")
    return _groups(config, rows(), QuestionReader(reader.named)), total


def _piped_groups(config: Config, pipe: Path) -> tuple[Iterator[AnswerGroup], int]:
    """The first row stands for all: it must fill the named columns, and have what the settings use."""
    rows = stream_rows(pipe, question_layout(config.data, CANDIDATE_COLUMNS))
    checked_groups(config, first := [next(rows)], pipe, say="warnings")

    def checked() -> Iterator[AnswerGroup]:
        for group in _groups(config, chain(first, rows), QuestionReader(config.data.columns)):
            check_each_rewardable(config, [group.question], len(group.entries), pipe)
            yield group

    return checked(), 0


async def _rank(workload: Workload, groups: Iterator[AnswerGroup], total: int, emit: Callable[[Ranking], None]) -> None:
    """`total` is 0 if it is not known."""
    outlines: list[Ranking] = []

    def emit_and_note(ranking: Ranking) -> None:
        emit(ranking)
        outlines.append(replace(ranking, rewards=None, advantages=None, answers=[], format=None, format_reasons=None))

    def share(group: AnswerGroup) -> float:
        matches = most_calls(workload.spec.config.reward, len(group.entries))
        chars = len(group.question.query) + sum(len(entry.answer) for entry in group.entries)
        return max(1 / _WINDOW_GROUPS, matches / _WINDOW_MATCHES, chars / _WINDOW_CHARS)

    async def work(jobs: Jobs) -> None:
        await in_order(groups, partial(rank_group, jobs), emit_and_note, share)

    await workload.run(work, "ranking", lambda: (len(outlines), total))
    warn_about(outlines)
    stop_if_none_was_judged(workload.spec.config, outlines)


def stop_if_none_was_judged(config: Config, rankings: Sequence[Ranking]) -> None:
    if rankings and all(ranking.skipped for ranking in rankings) and not config.pipeline.skip_unjudgeable:
        raise Stopped(f"No group could be judged. {rankings[0].skipped}")


def warn_about(rankings: Sequence[Ranking]) -> None:
    """Logs what makes rewards mean less than they seem to."""
    if any(ranking.hard_fallback for ranking in rankings):
        log.warning(HARD_FALLBACK)
    for cause, count in Counter(ranking.no_signal for ranking in rankings if ranking.no_signal).items():
        log.warning(f"{count} of {len(rankings)} groups have no signal: {NO_SIGNAL_CAUSES[cause]}.")
    if skipped := [ranking.skipped for ranking in rankings if ranking.skipped]:
        log.warning(f"{len(skipped)} of {len(rankings)} groups were skipped. {skipped[0]}")
