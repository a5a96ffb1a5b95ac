"""Auditing a judge against a user's own labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations
from pathlib import Path

from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.errors import JOB_FAILED, InputError, Stopped
from tgrpo.core.log import log
from tgrpo.core.records import Listing, Match
from tgrpo.core.text import seed_from
from tgrpo.data.questions import question_layout
from tgrpo.data.rows import read_rows
from tgrpo.rewards.audits.agreement import Agreement, JudgedGroup, agreement_from, trials_of
from tgrpo.rewards.audits.labels import take_labels
from tgrpo.rewards.briefing import as_shown
from tgrpo.rewards.given_groups import CANDIDATE_COLUMNS, AnswerGroup
from tgrpo.rewards.jobs import MATCH
from tgrpo.rewards.judging.calls import play_match
from tgrpo.rewards.judging.lists import score_lists
from tgrpo.rewards.judging.ranking import place_of
from tgrpo.rewards.signal import distinct
from tgrpo.rewards.tournament import walkover
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.configuring import EVALUATION, Invocation
from tgrpo.session.ranking import checked_groups, ranking_workload
from tgrpo.session.workload import Workload

_REPEATS = (4, 2)  # the lists of the fewer are among those of the more, so they cost nothing
_TOURNAMENT = {"reward.method": "pairwise", "reward.matches": None, "reward.schedule": "round_robin"}


@dataclass(frozen=True)
class LabelledFile:
    """A file of labels, read and checked."""

    workload: Workload
    groups: list[tuple[AnswerGroup, JudgedGroup]]  # the second has only the verdicts that the file gave
    has_verdicts: bool
    without_order: int  # rows whose labels do not put any answer above a different one

    @property
    def most_calls(self) -> int:
        sizes = [] if self.has_verdicts else [len(distinct(labelled.answers)) for _, labelled in self.groups]
        can_list = registry.spec("judges", self.workload.spec.config.judge.backend).scores_lists
        return sum(size * (size - 1) + can_list * min(size, _REPEATS[0]) for size in sizes)


class LabelAudit(Agreement):
    """An audit's outcome, with what it left out."""

    judge: str
    currency: str
    without_order: int
    unjudged: int  # groups with a pair that has no verdict in either order


def read_labelled(invocation: Invocation, file: Path) -> LabelledFile:
    workload = replace(
        ranking_workload(invocation.with_defaults(EVALUATION.values).with_fixed(_TOURNAMENT)), kinds=[MATCH]
    )
    config = workload.spec.config
    split = [take_labels(row) for row in read_rows(file, table=question_layout(config.data, CANDIDATE_COLUMNS))]
    groups, lacking, is_for_another = [], [], "judge.backend" in invocation.given
    for given, (_, labels) in zip(checked_groups(config, [row for row, _ in split], file), split, strict=True):
        answers = [as_shown(entry, config.judge).entrant for entry in given.entries]
        scores, verdicts = labels.scores(len(answers)), None if is_for_another else labels.verdicts(len(answers))
        lacking += [labels.where] if verdicts is None else []
        matches = {(a, b): Match(first=a, second=b, verdict=verdict) for (a, b), verdict in (verdicts or {}).items()}
        if len(set(scores) - {None}) > 1 and len(set(answers)) > 1:
            groups.append((given, JudgedGroup(answers, scores, matches)))
    if not groups:
        raise InputError(
            f"{file}: no row has labels that put one answer above another. "
            'Give "scores", "preferences" or "winner", or in a table the columns "score 1", "score 2" and so on.'
        )
    if unlabelled := sum(group.labels.count(None) for _, group in groups):
        log.warning(f"{unlabelled} answers in {file} have no label. They play, but do not count towards agreement.")
    if 0 < len(lacking) < len(split):
        raise InputError(f'{lacking[0]} has no "verdicts", and other rows do. Give them in all rows, or in none.')
    if is_for_another and any(labels.columns.keys() & {"verdicts", "judge"} for _, labels in split):
        log.info(f"The verdicts in {file} are passed over, since a judge is named.")
    return LabelledFile(workload, groups, not lacking, len(split) - len(groups))


async def _judged(jobs: Jobs, given: AnswerGroup, group: JudgedGroup, failures: list[str]) -> JudgedGroup:
    """Buys every match in both orders, which holds all that any schedule could ask for, and the lists."""
    place, question, entries = place_of(given.question), given.question, given.entries

    async def play(a: int, b: int) -> Match | None:
        try:
            return await play_match(jobs, place, question, (a, b), (entries[a], entries[b]))
        except JOB_FAILED as error:
            failures.append(str(error))
            return None

    played = filter(None, await together(play(*pair) for pair in permutations(range(len(entries)), 2)))
    lists: dict[int, Sequence[Listing]] = {}
    try:
        for repeats in _REPEATS if registry.spec("judges", jobs.config.judge.backend).scores_lists else ():
            lists[repeats] = await score_lists(jobs, place, question, entries, repeats, seed_from(place))
    except JOB_FAILED as error:
        log.warning(f"Listwise judging is left out, since it failed on question {question.id}. {error}")
    return replace(group, matches={(m.first, m.second): m for m in played if m.decided_by == "judge"}, lists=lists)


def _is_whole(group: JudgedGroup) -> bool:
    return all(
        (a, b) in group.matches or (b, a) in group.matches or walkover(a, b, (group.answers[a], group.answers[b]))
        for a, b in combinations(range(len(group.answers)), 2)
    )


async def audit_labels(file: LabelledFile) -> LabelAudit:
    config, failures = file.workload.spec.config, list[str]()
    groups = [group for _, group in file.groups]
    if not file.has_verdicts:
        log.info(f"Judging {len(groups):,} groups takes up to {file.most_calls:,} calls, less those made before.")
        groups = await file.workload.for_each(file.groups, lambda jobs, pair: _judged(jobs, *pair, failures), "judging")
    if not (whole := list(filter(_is_whole, groups))):
        if failures:
            raise Stopped(f"No group could be judged whole. {failures[0]}")
        raise InputError('No row\'s "verdicts" cover all of its pairs. Remove that column, to have them judged here.')
    if failures:
        log.warning(f"{len(failures)} matches failed, and their other order stands in for them. {failures[0]}")
    return LabelAudit(
        **dict(agreement_from(whole, await trials_of(whole), config.prices)),
        judge="the file's verdicts" if file.has_verdicts else f"{config.judge.backend}:{config.judge.model}",
        currency=config.prices.currency,
        without_order=file.without_order,
        unjudged=len(groups) - len(whole),
    )
