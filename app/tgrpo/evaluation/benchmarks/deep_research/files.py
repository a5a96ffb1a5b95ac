"""Deep Research Bench's files. They are joined on id, never on prompt text."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tgrpo.core.errors import InputError
from tgrpo.core.files import MEGABYTE, read_text
from tgrpo.core.values import count_at
from tgrpo.data.rows import Row, read_rows
from tgrpo.evaluation.benchmarks.deep_research.race import DIMENSIONS, OVERALL, BenchTask, RaceResult

MAX_ARTICLE_CHARS = 1_000_000
_TEMPLATE_FIELDS = ("task_prompt", "article_1", "article_2", "criteria_list")


def _by_id(path: Path) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for where, row in read_rows(path):
        if not isinstance(row.get("id"), int | str):
            raise InputError(f'{where}: "id" is missing. Tasks are joined on it.')
        if (name := str(row["id"]).strip()) in rows:
            raise InputError(f"{where}: id {name} has come before. Keep one row for each task.")
        rows[name] = (where, row)
    return rows


def _bench_file(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise InputError(f"{folder / name} does not exist. Run `tgrpo data prepare`, or give --bench-dir.")
    return folder / name


def _task(where: str, fields: dict[str, Any]) -> BenchTask:
    try:
        return BenchTask.model_validate(fields | {"language": str(fields.get("language", "en")).strip().lower()})
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{where}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None


def read_tasks(folder: Path) -> list[BenchTask]:
    return [_task(*row) for row in _by_id(_bench_file(folder, "query.jsonl")).values()]


def with_criteria(folder: Path, tasks: list[BenchTask]) -> list[BenchTask]:
    path = _bench_file(folder, "criteria.jsonl")
    rows, result = _by_id(path), []
    for task in tasks:
        where, row = rows.get(str(task.id), (f"{path}, id {task.id}", {}))
        full = _task(where, task.model_dump() | {key: row.get(key, {}) for key in ("dimension_weight", "criterions")})
        if lacking := [
            name for name in DIMENSIONS if not full.criterions.get(name) or name not in full.dimension_weight
        ]:
            raise InputError(f"{where}: there are no criteria or weights for {lacking[0]}.")
        result.append(full)
    return result


def read_articles(path: Path) -> dict[str, str]:
    articles = {}
    for name, (where, row) in _by_id(path).items():
        article = row.get("article", 0)
        if not isinstance(article, str | None) or len(article or "") > MAX_ARTICLE_CHARS:
            raise InputError(
                f'{where}: "article" must hold the report, as text of up to {MAX_ARTICLE_CHARS:,} characters.'
            )
        articles[name] = (article or "").strip()
    return articles


def read_references(folder: Path, tasks: list[BenchTask]) -> dict[str, str]:
    references = read_articles(path := _bench_file(folder, "reference.jsonl"))
    if lacking := [task.id for task in tasks if not references.get(str(task.id))]:
        raise InputError(f"{path} has no reference report for id {lacking[0]}. Run `tgrpo data prepare` again.")
    return references


def authors_race_template(folder: Path, language: str) -> str | None:
    """Returns the authors' prompt, if it is in the recipe's folder or was downloaded. It is parsed, never imported."""
    for root in (Path(), folder.parent.parent):
        if (theirs := root / "race_prompts" / f"{language}.txt").is_file():
            return _checked_template(theirs)
    path = folder / f"score_prompt_{language}.py"
    if not path.is_file():
        return None
    try:
        assignments = (node for node in ast.parse(read_text(path, MEGABYTE)).body if isinstance(node, ast.Assign))
        values = {ast.unparse(node.targets[0]): node.value for node in assignments}
        template = str(ast.literal_eval(values["generate_merged_score_prompt"]))
        template.format(**dict.fromkeys(_TEMPLATE_FIELDS, ""))
    except (AttributeError, LookupError, SyntaxError, ValueError):
        raise InputError(
            f"{path} holds no usable generate_merged_score_prompt. Run `tgrpo data prepare` again."
        ) from None
    return template


def _checked_template(path: Path) -> str:
    template = read_text(path, MEGABYTE)
    with suppress(AttributeError, LookupError, ValueError):
        filled = template.format(**{name: f"<{name}>" * 2 for name in _TEMPLATE_FIELDS})
        if all(f"<{name}>" * 2 in filled for name in _TEMPLATE_FIELDS):
            return template
    fields = ", ".join(f"{{{name}}}" for name in _TEMPLATE_FIELDS)
    raise InputError(
        f"{path} cannot be used as RACE's prompt. It needs {fields}, and other braces doubled. "
        "Mend it, or move it away to use another prompt."
    )


def read_race_results(path: Path) -> list[RaceResult]:
    """Reads our results or the benchmark's own."""
    return [race_result_from(row, where) for where, row in _by_id(path).values()]


def race_result_from(row: Mapping[str, Any], where: str = "A RACE result") -> RaceResult:
    """Reads one line of a race-results.jsonl, ours or the benchmark's own."""
    scores = {name: row.get(name) for name in (*DIMENSIONS, OVERALL)}
    if row.get("error") or row.get("status") == "missing":
        return RaceResult(id=row["id"], status="missing", error=str(row.get("error", "")))
    if not all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores.values()):
        raise InputError(f"{where}: {', '.join(scores)} must each be a number from 0 to 1.")
    return RaceResult(
        id=str(row["id"]).strip(),
        judge=str(row.get("judge", "")),
        status="blank" if row.get("status", "scored" if scores[OVERALL] else "blank") == "blank" else "scored",
        scores=scores,
        reworded_criteria=count_at(row, "reworded_criteria"),
        omitted_criteria=count_at(row, "omitted_criteria"),
    )
