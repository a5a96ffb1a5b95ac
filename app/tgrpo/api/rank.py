"""Ranking groups of answers from anywhere."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tgrpo.api.configuring import Invocation, spec_for
from tgrpo.api.tools import with_tool_definitions
from tgrpo.api.workload import Workload, cache_folder
from tgrpo.data.answers import CANDIDATE_COLUMNS, AnswerGroup, answer_groups_from
from tgrpo.data.questions import QuestionReader, columns_in, question_rows
from tgrpo.data.rows import Row
from tgrpo.jobs.keys import deciding_settings
from tgrpo.jobs.kinds import judging_kinds
from tgrpo.jobs.spec import RunSpec
from tgrpo.judging.ranking import Ranking, rank_group
from tgrpo.log import log
from tgrpo.runs.folder import JOURNAL
from tgrpo.runs.inputs import check_rewardable
from tgrpo.services.threads import in_thread
from tgrpo.settings.config import Config
from tgrpo.tasks.base import task_for, thinking_is_on
from tgrpo.text import digest
from tgrpo.training.learning import NO_SIGNAL_CAUSES
from tgrpo.training.narration import HARD_FALLBACK

GROUPS_AT_ONCE = 32
_FORMAT_1_JUDGE = ("backend", "model", "max_input_tokens", "logprobs", "coverage_threshold")


def ranking_workload(invocation: Invocation) -> Workload:
    """Returns the place where verdicts are kept: one journal for each judge, shared by every command and process."""
    config = with_tool_definitions(invocation, invocation.with_fixed({"rubrics.evolve": False}).config())
    judge = {key: value for key, value in deciding_settings(RunSpec(config=config)).items() if key.startswith("judge.")}
    spec = spec_for(config, invocation.environment, uses_tools=False)
    return Workload(invocation, cache_folder() / "verdicts" / digest(judge), spec, judging_kinds(config), shared=True)


def checked_groups(
    config: Config, rows: Sequence[Row], source: Path | str, *, say: Literal["all", "warnings", "nothing"] = "all"
) -> list[AnswerGroup]:
    """Reads the rows, and raises if the config's reward could not be computed for one of them."""
    reader = QuestionReader(columns_in(rows, config.data.columns, source, strict=True))
    groups = answer_groups_from(rows, task_for(config), reader, thinks=thinking_is_on(config))
    if say == "all":
        reader.report([group.question for group in groups], source)
    elif say == "warnings":
        reader.warn(source)
    largest = max((len(group.entries) for group in groups), default=0)
    check_rewardable(config, [group.question for group in groups], largest, source)
    return groups


async def rank_rows(invocation: Invocation, rows: Sequence[Row], source: str) -> list[Ranking]:
    workload = ranking_workload(invocation)
    groups = checked_groups(workload.spec.config, rows, source)
    return await _rank(workload, groups, lambda _: None) if groups else []


async def rank_file(invocation: Invocation, file: Path, emit: Callable[[Ranking], None]) -> None:
    """Ranks a file's groups, and passes each to `emit`, in order, soon after it is done."""
    workload = ranking_workload(invocation)
    config = workload.spec.config
    rows = await in_thread(lambda: question_rows(file, config.data, also=CANDIDATE_COLUMNS))
    groups = checked_groups(config, rows, file)
    judge = {f"judge.{name}": getattr(config.judge, name) for name in _FORMAT_1_JUDGE}
    earlier = cache_folder() / "rank" / digest(judge, os.path.realpath(file)) / JOURNAL  # noqa: ASYNC240 - version 0.1 kept one for each file
    await _rank(replace(workload, earlier_journal=earlier), groups, emit)


async def _rank(workload: Workload, groups: Sequence[AnswerGroup], emit: Callable[[Ranking], None]) -> list[Ranking]:
    emitted = 0

    def emit_new(finished: Mapping[int, Ranking]) -> None:
        nonlocal emitted
        while emitted in finished:
            emit(finished[emitted])
            emitted += 1

    rankings = await workload.for_each(groups, rank_group, "ranking", at_once=GROUPS_AT_ONCE, save=emit_new)
    warn_about(rankings)
    return rankings


def warn_about(rankings: Sequence[Ranking]) -> None:
    """Logs what makes rewards mean less than they seem to."""
    if any(ranking.hard_fallback for ranking in rankings):
        log.warning(HARD_FALLBACK)
    for cause, count in Counter(ranking.no_signal for ranking in rankings if ranking.no_signal).items():
        log.warning(f"{count} of {len(rankings)} groups have no signal: {NO_SIGNAL_CAUSES[cause]}.")
    if skipped := [ranking.skipped for ranking in rankings if ranking.skipped]:
        log.warning(f"{len(skipped)} of {len(rankings)} groups were skipped. {skipped[0]}")
