"""What every command that ranks shares: where verdicts are kept, the checks before, and the warnings after."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from tgrpo.core.errors import InputError, Stopped
from tgrpo.core.log import log
from tgrpo.core.private_folders import cache_folder
from tgrpo.core.records import Question
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.loading import Layer
from tgrpo.core.text import digest
from tgrpo.data.questions import QuestionReader, columns_in, question_layout
from tgrpo.data.rows import Row, piped_rows, stream_rows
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


class BadGroup(InputError):
    """A piped row that cannot be ranked."""

    def __init__(self, error: InputError, row_id: object) -> None:
        super().__init__(str(error))
        self.row_id = row_id


def ranking_workload(invocation: Invocation, *beneath: Layer) -> Workload:
    """Returns the place where verdicts are kept: one journal for each judge, shared by every command and process."""
    config = with_tool_definitions(invocation, invocation.with_fixed({"rubrics.evolve": False}).config(*beneath))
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
    _check_groups(config, groups := list(answer_groups_from(rows, config, reader)), reader, source, report=report)
    return groups


def stream_groups(config: Config, file: Path) -> tuple[Iterator[AnswerGroup | InputError], int]:
    """Returns the checked groups of a file, and their number. A pipe's is 0, and each of its bad lines is an error."""
    layout = question_layout(config.data, CANDIDATE_COLUMNS)
    if not file.is_file():
        piped = piped_rows(file, layout)
        return _piped_groups(config, chain([next(piped)], piped)), 0
    rows = partial(stream_rows, file, layout)
    reader = QuestionReader(columns_in(rows(), config.data.columns, file, strict=True))
    total = _check_groups(config, answer_groups_from(rows(), config, reader), reader, file, report=True)
    return answer_groups_from(rows(), config, QuestionReader(reader.named)), total


def _piped_groups(config: Config, rows: Iterator[Row | InputError]) -> Iterator[AnswerGroup | InputError]:
    """The first good row stands for all: it must fill the named columns, and have what the settings use."""
    reader, has_begun = QuestionReader(config.data.columns), False
    for number, row in enumerate(rows):
        if isinstance(row, InputError):
            yield row
            continue
        try:
            has_begun = has_begun or bool(checked_groups(config, [row], row[0]))
            (group,) = answer_groups_from([row], config, reader, number)
            check_each_rewardable(config, [group.question], len(group.entries), row[0])
        except InputError as error:
            row_id = row[1].get(config.data.columns.id.lower() or "id")
            yield error if row_id is None else BadGroup(error, row_id)
        else:
            yield group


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


class Tally:
    """Counts what makes rewards mean less than they seem to, without keeping the rankings."""

    def __init__(self, rankings: Iterable[Ranking] = ()) -> None:
        self.groups = self.skipped = 0
        self._why_skipped, self._fell_back, self._no_signal = "", False, Counter[str]()
        for ranking in rankings:
            self.add(ranking)

    def add(self, ranking: Ranking) -> None:
        self.groups, self.skipped = self.groups + 1, self.skipped + bool(ranking.skipped)
        self._why_skipped = self._why_skipped or ranking.skipped
        self._fell_back |= ranking.hard_fallback
        self._no_signal.update(filter(None, [ranking.no_signal]))

    def warn(self) -> None:
        if self._fell_back:
            log.warning(HARD_FALLBACK)
        for cause, count in self._no_signal.items():
            log.warning(f"{count} of {self.groups} groups have no signal: {NO_SIGNAL_CAUSES[cause]}.")
        if self.skipped:
            log.warning(f"{self.skipped} of {self.groups} groups were skipped. {self._why_skipped}")

    def stop_if_none_was_judged(self, config: Config) -> None:
        if self.groups == self.skipped > 0 and not config.pipeline.skip_unjudgeable:
            raise Stopped(f"No group could be judged. {self._why_skipped}")
