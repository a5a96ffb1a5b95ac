"""`tgrpo audit`"""

import random
import statistics
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from tgrpo.api.batch import for_each
from tgrpo.api.policy import Subject
from tgrpo.api.runs import open_stored
from tgrpo.cli.console import output, plain
from tgrpo.cli.display import table
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import Assignments, RunName, RunsFolder
from tgrpo.errors import InputError, Stopped
from tgrpo.files import json_document
from tgrpo.jobs import kinds
from tgrpo.judging.audit import MIN_GROUPS, Audit, Tournament, audit_rows
from tgrpo.judging.length_bias import correlation_study, rephrasing_study
from tgrpo.judging.run_audit import AUDIT_FOLDER, Studies, audit_of, keep_studies, paid_studies, stored_tournaments
from tgrpo.judging.studies import StoredMatch, length_trials, same_winner
from tgrpo.records import Question
from tgrpo.rewards.tournament import judged
from tgrpo.runs.folder import JOURNAL, find_run
from tgrpo.runs.journal import Journal

Work = Callable[..., list[Any]]
Played = Sequence[tuple[Question, Tournament]]


def audit(
    run: RunName,
    swap: Annotated[bool, typer.Option("--swap", help="Pay to replay a sample of matches in the other order.")] = False,
    judge: Annotated[
        str, typer.Option(metavar="BACKEND:MODEL", help="Pay to replay a sample under another judge.")
    ] = "",
    sample: Annotated[int, typer.Option(min=1, help="Matches to replay.")] = 100,
    length_bias: Annotated[
        int, typer.Option(min=0, metavar="PROMPTS", help="Pay for the length studies on this many prompts.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    output_dir: RunsFolder = Path("outputs"),
    assignments: Assignments = None,
) -> None:
    """Is the judge any good, and would fewer matches do? Free, unless a flag says otherwise."""
    environment, stored = start(), open_stored(find_run(run, output_dir))
    with closing(Journal(stored.folder / JOURNAL, read_only=True)) as journal:
        result = audit_of(journal)
        played = list(stored_tournaments(journal)) if swap or judge or length_bias else []
    work = partial(for_each, folder=stored.folder / AUDIT_FOLDER, environment=environment)
    subject = partial(stored.subject, stored.commits[-1], environment, assignments)
    if swap:
        keep_studies(
            stored.folder, {"Replayed in the other order": _replay(work, subject(), played, sample, swapped=True)}
        )
    if judge:
        keep_studies(
            stored.folder, {f"Replayed under {judge}": _replay(work, subject(judge), played, sample, swapped=False)}
        )
    if length_bias:
        keep_studies(stored.folder, _length_studies(work, subject(), played, length_bias))

    if as_json:
        print(json_document(result.model_dump() | {"studies": paid_studies(stored.folder)}).decode(), end="")
    else:
        _show(result, paid_studies(stored.folder))


def _replay(work: Work, subject: Subject, played: Played, sample: int, *, swapped: bool) -> dict[str, float]:
    matches = [
        StoredMatch(question, (tournament.answers[match.first], tournament.answers[match.second]), match)
        for question, tournament in played
        for match in judged(tournament.matches)
    ]
    if not matches:
        raise InputError("The run holds no judged match to replay.")
    random.Random(0).shuffle(matches)
    replay = partial(same_winner, swapped=swapped)
    outcomes = work(matches[:sample], replay, spec=subject.spec, kinds=[kinds.MATCH], phase="replaying")
    if not (known := [same for same in outcomes if same is not None]):
        raise Stopped("The judge could decide none of the matches.")
    return {"matches": len(known), "failed": len(outcomes) - len(known), "same_winner": statistics.fmean(known)}


def _length_studies(work: Work, subject: Subject, played: Played, prompts: int) -> Studies:
    questions = list({question.query: question for question, _ in played if question.rubrics}.values())
    if not questions:
        raise InputError("--length-bias grades answers against rubrics, and this run's questions have none.")
    trial, needed = partial(length_trials, weights=subject.weights), (kinds.ROLLOUT, kinds.GRADE, kinds.REPHRASE)
    trials = work(questions[:prompts], trial, spec=subject.spec, kinds=needed, phase="length studies")
    return {
        "Length against score, in sampled answers": correlation_study([samples for samples, _ in trials]),
        "Score of one answer at other lengths": rephrasing_study([scores for _, scores in trials if scores]),
    }


def _show(result: Audit, studies: Studies) -> None:
    output.print(plain(f"{result.verdicts:,} verdicts in {result.groups} groups", "bold"))
    output.print(table(("", "Share (99% interval)"), audit_rows(result)))
    if result.alternatives:
        rows = ((option.label, option.calls, f"{option.agreement:.2f}") for option in result.alternatives)
        output.print(table(("\nCheaper schedule", "Calls", "Agreement"), rows))
    for title, figures in studies.items():
        output.print(table((f"\n{title}", ""), ((name, f"{value:.3g}") for name, value in figures.items())))
    output.print()
    for finding in result.findings:
        output.print(plain(finding, "yellow"), soft_wrap=True)
    if not result.findings and result.groups >= MIN_GROUPS:
        output.print("No position bias, length bias or inconsistency is shown.")
    output.print(plain(result.recommendation), soft_wrap=True)
