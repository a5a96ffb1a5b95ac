"""Answers to the same questions, from checkpoints and from evaluations, and comparing two such sets."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.records import Question
from tgrpo.core.text import digest
from tgrpo.evaluation.comparison import Outcome, compare, conclusion, paired
from tgrpo.evaluation.outcomes import read_outcomes
from tgrpo.evaluation.summary import RESULTS, SUMMARY, summaries_under
from tgrpo.runtime.journal import Journal
from tgrpo.training.validations import read_answers, steps_with_answers
from tgrpo.web.viewer.folders import RunFolders
from tgrpo.web.viewer.history import History

_WIN_SHARE = "wins against the start"


@dataclass(frozen=True)
class AnswerSet:
    """One policy's answers to some questions."""

    id: str
    label: str
    run: str | None
    step: int | None
    folder: Path | None = None  # an evaluation's
    summary: Mapping[str, Any] = field(default_factory=dict)

    def listed(self) -> dict[str, Any]:
        facts = ("benchmark", "judge", "intervals", "questions", "blank", "failed", "unscored")
        summary = {name: self.summary.get(name) for name in facts} if self.summary else None
        return {"id": self.id, "label": self.label, "run": self.run, "step": self.step, "summary": summary}


def validation_sets(name: str, journal: Journal, history: History) -> list[AnswerSet]:
    valid = {commit.step for commit in history.commits[:1] if history.validations.steps} | set(
        history.validations.steps
    )
    steps = [step for step in steps_with_answers(journal) if step in valid]
    labels = ("before training" if step == history.commits[0].step else f"step {step}" for step in steps)
    return [
        AnswerSet(f"{name}@{step}", f"{name}, {label}", name, step) for step, label in zip(steps, labels, strict=True)
    ]


def evaluation_sets(folders: RunFolders, homes: Sequence[Path], histories: Mapping[str, History]) -> list[AnswerSet]:
    """An earlier run may have had the same name, so an evaluation is a run's only if the weights are too."""

    def weights(path: str | None, base_model: str | None) -> str | None:
        return base_model if path in (None, "base") else Path(str(path)).name

    owners = {
        (
            history.config.run.name,
            commit.step,
            weights(commit.weights.sampler_path, history.config.policy.base_model),
        ): name
        for name, history in histories.items()
        for commit in history.commits
    }
    found = []
    for home in dict.fromkeys(home.resolve() for home in homes if folders.holds(home)):
        for folder, summary in summaries_under(home, may_read=folders.holds).items():
            if all(folders.holds(folder / file) for file in (RESULTS, SUMMARY, "articles.jsonl")):
                own = weights(summary.get("weights"), summary.get("base_model"))
                run = owners.get((summary.get("run", ""), summary.get("step", 0), own))
                label = f"{summary['benchmark']}: {summary.get('answered_by', folder.name)}"
                found.append(
                    AnswerSet(
                        f"eval-{digest(*folder.parts[-4:])[:8]}", label, run, summary.get("step"), folder, summary
                    )
                )
    return sorted(found, key=lambda each: (each.summary["benchmark"], each.run or "", each.step or 0))


def validation_outcomes(journal: Journal, step: int) -> list[Outcome]:
    return [
        Outcome(
            Question(id=str(number), query=row.query),
            "scored" if row.answer else "blank",
            {} if row.share is None else {_WIN_SHARE: row.share},
            row.answer,
        )
        for number, row in enumerate(read_answers(journal, step))
    ]


def key_of(outcome: Outcome) -> str:
    """Returns what names a question in any set."""
    return digest(" ".join(outcome.question.query.split()) or outcome.question.id)[:12]


def shown(outcome: Outcome) -> dict[str, Any]:
    question = outcome.question
    about = {"query": question.query or f"Question {question.id}", "references": question.answers}
    return about | {"answer": outcome.answer, "scores": outcome.scores, "status": outcome.status}


def comparison_of(sets: tuple[AnswerSet, AnswerSet], a: Sequence[Outcome], b: Sequence[Outcome]) -> dict[str, Any]:
    """Returns the shared questions, each with its scores where those can be compared, and what the whole shows."""
    metric, note = None, "Their scores are not of one kind, so only their answers are shown."
    with suppress(InputError):
        found = compare(a, b)
        metric = next(iter(sorted(found.differences, key=lambda name: not found.differences[name].differing)), None)
        note = conclusion(found)
    if metric == _WIN_SHARE and sets[0].run != sets[1].run:
        note = "Each score is against its own run's start, under its own judge, so no conclusion is drawn."
    rows = [
        {
            "key": key_of(one),
            "query": shown(one)["query"][:300],
            "scores": [each.scores.get(metric or "") for each in (one, two)],
        }
        for one, two in paired(a, b)[0]
    ]
    return {"metric": metric, "note": note if rows else "The two have no question in common.", "rows": rows}


def evaluation_outcomes(folder: Path) -> list[Outcome]:
    return read_outcomes(folder / RESULTS)
