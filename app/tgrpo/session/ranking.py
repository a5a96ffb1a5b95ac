"""What every command that ranks shares: where verdicts are kept, the checks before, and the warnings after."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from tgrpo.core.errors import Stopped
from tgrpo.core.log import log
from tgrpo.core.private_folders import cache_folder
from tgrpo.core.records import Question
from tgrpo.core.settings.config import Config
from tgrpo.core.text import digest
from tgrpo.data.questions import QuestionReader, columns_in, question_layout
from tgrpo.data.rows import Row, stream_rows
from tgrpo.rewards.given_groups import CANDIDATE_COLUMNS, AnswerGroup, answer_groups_from
from tgrpo.rewards.jobs import judging_kinds
from tgrpo.rewards.judging.ranking import Ranking
from tgrpo.session.configuring import Invocation, spec_for
from tgrpo.session.migrations.keys import adopt_verdict_cache
from tgrpo.session.tool_definitions import with_tool_definitions
from tgrpo.session.user_functions import code_for
from tgrpo.session.workload import Workload
from tgrpo.training.inputs import check_each_rewardable, check_rewardable
from tgrpo.training.learning import NO_SIGNAL_CAUSES
from tgrpo.training.narration import HARD_FALLBACK


def ranking_workload(invocation: Invocation) -> Workload:
    """Returns the place where verdicts are kept: one journal for each judge, shared by every command and process."""
    config = with_tool_definitions(invocation, invocation.with_fixed({"rubrics.evolve": False}).config())
    folder = cache_folder() / "verdicts" / digest(config.judge.backend, config.judge.model)
    adopt_verdict_cache(folder, config)
    spec = spec_for(config, invocation.environment, uses_tools=False)
    code_for(invocation, config, judging_kinds(config))  # so that a wrong name shows at once
    return Workload(invocation, folder, spec, judging_kinds(config), shared=True)


def checked_groups(
    config: Config, rows: Sequence[Row], source: Path | str, *, report: bool = True
) -> list[AnswerGroup]:
    """Reads the rows, and raises if the config's reward could not be computed for one of them."""
    reader = QuestionReader(columns_in(rows, config.data.columns, source, strict=True))
    _check_groups(config, groups := list(_groups_from(config, rows, reader)), reader, source, report=report)
    return groups


def stream_groups(config: Config, file: Path) -> tuple[Iterator[AnswerGroup], int]:
    """Returns the checked groups of a file, and their number. That of a pipe is 0."""
    rows = partial(stream_rows, file, question_layout(config.data, CANDIDATE_COLUMNS))
    if not file.is_file():
        return _piped_groups(config, rows(), file), 0
    reader = QuestionReader(columns_in(rows(), config.data.columns, file, strict=True))
    total = _check_groups(config, _groups_from(config, rows(), reader), reader, file, report=True)
    return _groups_from(config, rows(), QuestionReader(reader.named)), total


def _piped_groups(config: Config, rows: Iterator[Row], pipe: Path) -> Iterator[AnswerGroup]:
    """The first row stands for all: it must fill the named columns, and have what the settings use."""
    checked_groups(config, first := [next(rows)], pipe)

    def checked() -> Iterator[AnswerGroup]:
        for group in _groups_from(config, chain(first, rows), QuestionReader(config.data.columns)):
            check_each_rewardable(config, [group.question], len(group.entries), pipe)
            yield group

    return checked()


def _groups_from(config: Config, rows: Iterable[Row], reader: QuestionReader) -> Iterator[AnswerGroup]:
    return answer_groups_from(rows, config, reader)


def _check_groups(
    config: Config, groups: Iterable[AnswerGroup], reader: QuestionReader, source: Path | str, *, report: bool
) -> int:
    """Checks and counts groups, without keeping their texts."""
    questions, largest = [], 0
    for group in groups:
        filled = {name: getattr(group.question, name)[:1] for name in ("rubrics", "answers", "passages", "evidence")}
        questions.append(Question(id=group.question.id, query="", **filled))
        largest = max(largest, len(group.entries))
    if report:
        reader.report(questions, source)
    check_rewardable(config, questions, largest, source)
    return len(questions)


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
