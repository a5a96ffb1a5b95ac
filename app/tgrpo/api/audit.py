"""Auditing a run's judge: free findings from its stored verdicts, and the studies that cost more calls."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tgrpo.agents.jobs import ROLLOUT
from tgrpo.core.errors import InputError, Stopped
from tgrpo.core.records import Question
from tgrpo.core.settings.config import flatten
from tgrpo.rewards.audits.audit import MIN_GROUPS, Audit, Tournament, audit_rows
from tgrpo.rewards.audits.length_bias import correlation_study, rephrasing_study
from tgrpo.rewards.audits.studies import REPHRASE, PlayedMatch, length_trials, same_winner
from tgrpo.rewards.jobs import GRADE, MATCH
from tgrpo.rewards.signal import judged
from tgrpo.session.configuring import Invocation
from tgrpo.session.folders import reading_journal
from tgrpo.session.policy import EvaluatedPolicy
from tgrpo.session.saved_runs import open_saved_run
from tgrpo.session.workload import Workload
from tgrpo.training.run_audit import AUDIT_FOLDER, Studies, audit_of, keep_studies, paid_studies, read_tournaments

Played = Sequence[tuple[Question, Tournament]]


@dataclass(frozen=True)
class AuditReport:
    """What an audit found, with the run's paid studies."""

    audit: Audit
    studies: Studies  # every paid study of the run so far, by title
    shares: list[tuple[str, str]]  # the audit's rows, for a table
    shows_no_fault: bool


def with_judge_of(invocation: Invocation, name: str, output_dir: Path) -> Invocation:
    """Returns the invocation with a run's judge and prices."""
    settings = flatten(open_saved_run(name, output_dir).experiment.config.model_dump(include={"judge", "prices"}))
    return invocation.with_defaults(settings)


async def audit_run(
    invocation: Invocation, name: str, output_dir: Path, *, swap: bool, judge: str, sample: int, length_prompts: int
) -> AuditReport:
    """Audits a run. `swap` and `judge` replay `sample` matches; `length_prompts` runs the length studies."""
    run = open_saved_run(name, output_dir)
    with reading_journal(run.folder) as journal:
        audit = await audit_of(journal)
        played = list(read_tournaments(journal)) if swap or judge or length_prompts else []
    latest, folder = partial(run.policy_at, run.commits[-1], invocation), run.folder / AUDIT_FOLDER
    if swap:
        figures = await _replay(latest(), folder, played, sample, swapped=True)
        keep_studies(run.folder, {"Replayed in the other order": figures})
    if judge:
        figures = await _replay(latest(judge), folder, played, sample, swapped=False)
        keep_studies(run.folder, {f"Replayed under {judge}": figures})
    if length_prompts:
        keep_studies(run.folder, await _length_studies(latest(), folder, played, length_prompts))
    shows_no_fault = not audit.findings and audit.groups >= MIN_GROUPS
    return AuditReport(audit, paid_studies(run.folder), audit_rows(audit), shows_no_fault)


async def _replay(
    policy: EvaluatedPolicy, folder: Path, played: Played, sample: int, *, swapped: bool
) -> dict[str, float]:
    matches = [
        PlayedMatch(question, (tournament.entries[match.first], tournament.entries[match.second]), match)
        for question, tournament in played
        for match in judged(tournament.matches)
    ]
    if not matches:
        raise InputError("The run holds no judged match to replay.")
    random.Random(0).shuffle(matches)
    workload = Workload(policy.invocation, folder, policy.spec, [MATCH])
    outcomes = await workload.for_each(matches[:sample], partial(same_winner, swapped=swapped), "replaying")
    if not (known := [same for same in outcomes if same is not None]):
        raise Stopped("The judge could decide none of the matches.")
    return {"matches": len(known), "failed": len(outcomes) - len(known), "same_winner": statistics.fmean(known)}


async def _length_studies(policy: EvaluatedPolicy, folder: Path, played: Played, prompts: int) -> Studies:
    questions = list({question.query: question for question, _ in played if question.rubrics}.values())
    if not questions:
        raise InputError("--length-bias grades answers against rubrics, and this run's questions have none.")
    workload = Workload(policy.invocation, folder, policy.spec, (ROLLOUT, GRADE, REPHRASE))
    trials = await workload.for_each(
        questions[:prompts], partial(length_trials, weights=policy.weights), "length studies"
    )
    return {
        "Length against score, in sampled answers": correlation_study([samples for samples, _ in trials]),
        "Score of one answer at other lengths": rephrasing_study([scores for _, scores in trials if scores]),
    }
