"""Letting what the evaluations of earlier releases stored count today, so that none is paid for again."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tgrpo.agents.jobs import ROLLOUT, SERVED, RolloutRequest, ServedRequest
from tgrpo.core.text import digest
from tgrpo.evaluation.base import Case
from tgrpo.evaluation.benchmarks.deep_research.cleaning import parts_of
from tgrpo.evaluation.benchmarks.deep_research.files import read_articles
from tgrpo.evaluation.benchmarks.deep_research.race import RACE, RaceRequest, race_prompt
from tgrpo.evaluation.benchmarks.grounded import SAME_MEANING, same_meaning_request
from tgrpo.evaluation.results import MARK, Rows, file_label, folder_name, settings_in, stored_rows
from tgrpo.rewards.jobs import GRADE, GradeRequest
from tgrpo.rewards.judging.calls import as_judged
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.journal import JOURNAL
from tgrpo.runtime.keys import PROMPTS, KeyBasis, settings_for
from tgrpo.runtime.kinds import AnyKind
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.folders import reading_journal
from tgrpo.session.migrations.keys import EARLIER_PROMPTS, earlier_settings_for
from tgrpo.session.policy import EvaluatedPolicy

MARK_PREFIX = "2-"  # sets today's marks apart from those of release 0.2, which hashed the names of classes


def judging_settings(kinds: Iterable[AnyKind], spec: RunSpec) -> dict[str, Any]:
    """Returns what names a judge. It is what release 0.2 hashed, for as long as the built-in prompts are the same."""
    settings: dict[str, Any] = {}
    for kind in kinds:
        settings |= earlier_settings_for(kind, spec)
        if revision := settings_for(kind, spec, KeyBasis(prompts=EARLIER_PROMPTS)).get(PROMPTS):
            settings[f"{PROMPTS}.{kind.name}"] = revision
    return settings


def without_earlier_marks(rows: Rows, cases: Sequence[Case[Any]]) -> Rows:
    """Unmarks the rows of release 0.2, whose scores may be of cut answers. They are made again from the journal."""
    queries = {case.question.id: case.question.query for case in cases}
    return {
        name: row
        if str(row.get(MARK)).startswith(MARK_PREFIX) or row.get("query") != queries.get(name)
        else {key: value for key, value in row.items() if key != MARK}
        for name, row in rows.items()
    }


def _bought_in_format_1(folder: Path, model: str, kind: str, requests: Mapping[str, object]) -> set[str]:
    """Returns the ids whose requests this evaluator answered. Format 1's rows do not say what they were scored on."""
    if not requests or not (folder / JOURNAL).is_file():
        return set()
    with reading_journal(folder) as journal:
        keys = {key for (key,) in journal.rows("SELECT job FROM results WHERE job GLOB ?", f"{kind}/*")}
    return {name for name, request in requests.items() if f"{kind}/{digest(model, request)}" in keys}


def marked_race_rows(
    rows: Rows,
    folder: Path,
    model: str,
    cases: Sequence[Case[Any]],
    articles: Mapping[str, str],
    marks: Mapping[str, str],
    *,
    clean: bool,
) -> Rows:
    """Marks the RACE rows of format 1 that are about these very reports."""

    def first_request(case: Case[Any]) -> object:
        (task, reference, template), article = case.material, articles[case.question.id]
        if clean:
            return {"text": parts_of(article)[0]}
        return RaceRequest(task=task, prompt=race_prompt(task, article, reference, template)).model_dump()

    unmarked = {name for name, row in rows.items() if MARK not in row}
    requests = {case.question.id: first_request(case) for case in cases if case.question.id in unmarked}
    holding = _bought_in_format_1(folder, model, "clean" if clean else "race", requests)
    return rows | {name: rows[name] | {MARK: marks[name]} for name in holding}


def rows_of_eval_fact(
    drb: Path, policy: EvaluatedPolicy, answers: Path | None, cases: Sequence[Case[Any]], marks: Mapping[str, str]
) -> Rows:
    """Returns the rows that the retired `eval fact` stored for these reports and this evaluator."""
    file, model = answers or drb / policy.folder / "articles.jsonl", policy.config.evaluator.model
    if not answers and settings_in(file.parent) != policy.shown_settings:
        return {}
    judge, queries = earlier_settings_for(RACE, policy.spec), {c.question.id: c.question.query for c in cases}
    found: Rows = {}
    for parent in (file.parent, drb / "articles" / file_label(file)):
        folder = parent / "fact" / folder_name(model)
        if (parent != file.parent or file.name == "articles.jsonl") and (
            rows := stored_rows(folder / "fact-results.jsonl")
        ):
            articles = {name: text for name, text in read_articles(file).items() if name in rows and name in queries}
            bought = _bought_in_format_1(folder, model, "find_citations", {n: {"text": t} for n, t in articles.items()})
            for name, text in articles.items():
                if rows[name].get(MARK) == digest(text, None, judge) or (MARK not in rows[name] and name in bought):
                    found[name] = rows[name] | {"query": queries[name], "answer": text, MARK: marks[name]}
    return found


def folder_of_eval_grounded(parent: Path, policy: EvaluatedPolicy, served: str, data: Path) -> Path | None:
    """Returns the folder whose journal the retired `eval grounded` filled for these weights and this file."""
    folder = parent / (Path("served", folder_name(served)) if served else policy.folder) / file_label(data)
    return folder if (folder / JOURNAL).is_file() else None


def rekey_format_1(jobs: Jobs, policy: EvaluatedPolicy, served: str, cases: Sequence[Case[Any]]) -> None:
    """Gives today's keys to what format 1's `eval grounded` or `eval healthbench` bought for these questions."""
    place, config = f"answers-{digest(policy.settings)}", policy.spec.with_absolute_paths().config
    fields = {"query", "rubrics", "messages", "passages", "evidence", "answers"}

    def moved(old: str, kind: AnyKind, place: str, request: Any) -> Any:
        jobs.journal.rename(old, key := jobs.key(kind, place, request), kind.name)
        return jobs.journal.result(key, kind.result)

    for question in (case.question for case in cases if jobs.journal.fact("key_basis")):
        if served:
            asked = {"question": question.model_dump(include=fields | {"id"}), "model": served}
            old = f"served/{digest(policy.system_prompt, asked)}"
            entry = moved(old, SERVED, "served", ServedRequest(question=question, model=served))
        else:
            old = f"{place}/answer-{digest(question.model_dump(include={'id', 'query', 'passages'}))}"
            greedy = RolloutRequest(question=question, weights=policy.weights, seed=config.policy.seed, greedy=True)
            entry = (rollout := moved(old, ROLLOUT, place, greedy)) and rollout.entry
        if entry:
            text = same_meaning_request(question, entry.answer)
            moved(
                f"same_meaning/{digest(config.evaluator.model, text.model_dump())}", SAME_MEANING, "same_meaning", text
            )
            grade = GradeRequest(question=as_judged(question, config.judge), answer=entry.answer)
            shown = grade.model_dump(include={"question": fields, "answer": True}, exclude_defaults=True)
            moved(f"grades/grade-{digest(config.judge.backend, config.judge.model, shown)}", GRADE, "grades", grade)
