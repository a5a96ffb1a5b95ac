"""Reading the results that any evaluation left, so that two can be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tgrpo.core.errors import InputError
from tgrpo.core.records import Question, ToolUse
from tgrpo.core.text import digest
from tgrpo.data.rows import read_rows
from tgrpo.evaluation.benchmarks.deep_research.files import read_articles, read_race_results
from tgrpo.evaluation.benchmarks.deep_research.race import DIMENSIONS, OVERALL, RaceResult
from tgrpo.evaluation.comparison import Outcome
from tgrpo.evaluation.results import folder_name, stored_object
from tgrpo.evaluation.summary import RESULTS, SUMMARY, read_summary


def read_outcomes(path: Path) -> list[Outcome]:
    """Reads a file of results, or the one that a folder holds. RACE's are in points out of 100."""
    file = _results_file(path)
    rows, summary = read_rows(file), read_summary(file.parent) if file.name == RESULTS else {}
    if any(OVERALL in row for _, row in rows):
        articles = next((folder / "articles.jsonl" for folder in file.resolve().parents[2:3]), file)
        answers = {str(row.get("id")): row["answer"] for _, row in rows if "answer" in row}
        if not answers and articles.is_file():
            answers = read_articles(articles)
        asked = {str(row.get("id")).strip(): str(row.get("prompt") or "") for _, row in rows}
        outcomes = [race_outcome(result, asked.get(str(result.id), ""), answers) for result in read_race_results(file)]
    else:
        outcomes = [_outcome(where, row, list(summary.get("intervals") or row)) for where, row in rows]
    summary = summary or _steps_summary(file)
    return [_with_judge(outcome, row, summary) for outcome, (_, row) in zip(outcomes, rows, strict=True)]


def _steps_summary(file: Path) -> dict[str, Any]:
    """Returns the summary beside a file of RACE or FACT results, or the judge that its folder names."""
    folder = file.resolve().parent
    named = {"judge": folder.name} if folder.parent.name in ("race", "fact") else {}
    return named | stored_object(file.with_name(file.name.replace(RESULTS, SUMMARY)))


def _with_judge(outcome: Outcome, row: Mapping[str, Any], summary: Mapping[str, Any]) -> Outcome:
    """Adds all that a row and its summary say of the judge."""
    if not (model := next((name for name in (row.get("judge"), summary.get("judge")) if isinstance(name, str)), "")):
        return outcome
    judging = {
        "model": folder_name(model),
        "cleaned": bool(summary.get("cleaned")),
        "row's digest": row.get("judge_digest"),
        "summary's digest": summary.get("judge_digest"),
    }
    if "benchmark" not in summary:
        judging["prompts"] = summary.get("prompts")
        if outcome.answer is not None:  # for one report, this mark changes only with the prompts and the judge
            judging[f"mark of {digest(outcome.answer)}"] = row.get("scored_on")
    mark = f" #{summary['judge_digest'][:6]}" if summary.get("judge_digest") else ""
    known = {name: value for name, value in judging.items() if value is not None}
    return replace(outcome, judge=model + mark, judging=known)


def race_outcome(result: RaceResult, query: str = "", answers: Mapping[str, str] = {}) -> Outcome:
    scores = {name: 100 * result.scores[name] for name in (OVERALL, *DIMENSIONS) if result.status != "missing"}
    question = Question(id=str(result.id), query="" if not answers else query)
    return Outcome(question, result.status, scores, answers.get(question.id))


def _tested_folder(folder: Path) -> Path | None:
    """Returns the test evaluation, under the first judge, of a run's folder that `eval select` wrote."""
    tested = list(stored_object(folder / "results.json").get("test_folders", {}).values())
    return folder.joinpath(*Path(tested[0]).parts[-2:]) if tested and isinstance(tested[0], str) else None


def _results_file(path: Path) -> Path:
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a folder that `tgrpo eval run` wrote, under outputs/evaluations."
        )
    if not path.is_dir():
        return path.with_name(RESULTS) if path.name == SUMMARY else path
    if tested := _tested_folder(path):
        return tested / RESULTS
    patterns = (RESULTS, "**/race-results.jsonl", f"**/{RESULTS}", "**/fact-results.jsonl")
    found = next(filter(None, (sorted(path.glob(pattern)) for pattern in patterns)), [])
    if not found and (path / "results.json").is_file():
        raise InputError(f"{path} holds only means. Run `tgrpo eval select` again: it adds the rows, and pays nothing.")
    if len(found) != 1:
        listed = "".join(f"\n  {file}" for file in found)
        raise InputError(f"{path} holds {len(found)} files of results. Name one that `tgrpo eval` wrote.{listed}")
    return found[0]


def _outcome(where: str, row: Mapping[str, Any], metrics: Sequence[str]) -> Outcome:
    answer = row["answer"] if isinstance(row.get("answer"), str) else None
    status = str(row.get("status") or ("blank" if answer == "" else "scored")).replace("checked", "scored")
    scores = {name: row[name] for name in metrics if type(row.get(name)) in (int, float) and name != "id"}
    try:
        question = Question(
            id=str(row["id"]),
            query=row.get("query", ""),
            rubrics=row.get("rubrics", ()),
            answers=row.get("references", ()),
        )
        evidence = [ToolUse.model_validate(use) for use in row["tool_calls"]] if "tool_calls" in row else None
    except (KeyError, TypeError, ValidationError):
        raise InputError(f'{where}: this is not a row of results with an "id". Name what `tgrpo eval` wrote.') from None
    return Outcome(question, status, {} if status == "missing" else scores, answer, evidence=evidence)
