"""The one reader of questions, and what it says of a file before anything is paid for."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.files import MAX_DATA_BYTES
from tgrpo.core.log import log
from tgrpo.core.records import Question, Rubric
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import ColumnSettings, DataSettings
from tgrpo.core.text import digest, excerpt, suggestion
from tgrpo.data.columns import BARE_QUERY, PROMPT, Columns, is_known_column
from tgrpo.data.rows import Row, read_rows
from tgrpo.data.rubric_lists import rubrics_within_the_limit
from tgrpo.data.shapes import RowReader
from tgrpo.data.tables import Cell, Layout, column_name

_NO_COLUMNS = ColumnSettings()


@dataclass
class QuestionReader:
    """Reads rows as questions, and keeps count of the columns that they came from."""

    named: ColumnSettings = _NO_COLUMNS
    row_reader: type[RowReader] = RowReader
    rows: int = 0
    used: dict[str, Counter[str]] = field(default_factory=lambda: {name: Counter() for name, _ in _NO_COLUMNS})
    kept: dict[str, None] = field(default_factory=dict)  # the columns that became metadata

    def read(self, row: Mapping[str, Any], where: str, number: int) -> Question:
        reader = self.row_reader(row, where, self.named)
        question = reader.question(number)
        self.rows += 1
        for name, path in reader.used.items():
            self.used[name][path] += 1
        self.kept |= dict.fromkeys(question.metadata)
        return question

    def read_all(self, rows: Sequence[Row]) -> list[Question]:
        """Reads a file's rows. In a table, a question's further rubrics may each have a row of their own."""
        questions: list[Question] = []
        for index, (where, row) in enumerate(rows):
            if index and (further := self._further_rubrics(rows[index - 1][1], row, where)):
                rubrics = rubrics_within_the_limit([*questions[-1].rubrics, *further], where)
                questions[-1], self.rows = questions[-1].model_copy(update={"rubrics": rubrics}), self.rows + 1
            else:
                questions.append(self.read(row, where, len(questions)))
        return questions

    def _further_rubrics(self, above: Mapping[str, Any], row: Mapping[str, Any], where: str) -> list[Rubric]:
        """Returns a table row's rubrics, if the rest of it is empty or repeats the row above."""
        differing = [name for name, cell in row.items() if isinstance(cell, Cell) and cell != above.get(name)]
        if not differing or any(column_name(name) in (*BARE_QUERY, *PROMPT) for name in differing):
            return []
        reader = self.row_reader(row, where, self.named)
        rubrics = reader.rubrics()
        return rubrics if {column_name(name) for name in differing} <= reader.columns.taken else []

    def report(self, questions: Sequence[Question], source: Path | str) -> None:
        """Logs in one line what was read."""
        rows = f"{self.rows:,} rows" + (f" as {len(questions):,} questions" if len(questions) != self.rows else "")
        counts = [sum(bool(getattr(question, name)) for question in questions) for name in ("rubrics", "answers")]
        columns = [f"{name} from {' or '.join(paths)}" for name, paths in self.used.items() if paths]
        columns += [f"kept as metadata: {excerpt(', '.join(self.kept))}"] if self.kept else []
        log.info(
            f"Read {rows} of {source}: {counts[0]:,} with rubrics, {counts[1]:,} with reference answers. "
            f"Columns: {'; '.join(columns)}."
        )


def question_layout(data: DataSettings, also: Collection[str] = ()) -> Layout:
    """Returns how to find the header in a table of questions. `also` names further columns to look for."""

    def is_known(name: str) -> bool:
        return is_known_column(name, data.columns) or column_name(name) in also

    return Layout(is_known, data.sheet, column_name(data.columns.query) or "query")


def question_rows(
    path: Path, data: DataSettings, limit: int = MAX_DATA_BYTES, *, also: Collection[str] = ()
) -> list[Row]:
    return read_rows(path, limit, table=question_layout(data, also))


def columns_in(rows: Iterable[Row], named: ColumnSettings, source: Path | str, *, strict: bool) -> ColumnSettings:
    """Returns the named columns that the rows have. If `strict`, the lack of one is an error."""
    absent, has, upcoming = {name: column for name, column in named if column}, None, iter(rows)
    while absent and (row := next(upcoming, None)):
        filled = Columns(row[1], named).values
        absent = {name: column for name, column in absent.items() if column_name(column) not in filled}
        has = list(filled) if has is None else has
    if strict and absent and has is not None:
        name, column = next(iter(absent.items()))
        raise InputError(
            f"data.columns.{name}: {source} has nothing in a column {column}."
            f"{suggestion(column_name(column), has)} It has: {excerpt(', '.join(has))}."
        )
    return ColumnSettings(**{name: column for name, column in named if column and name not in absent})


def read_questions(path: Path, data: DataSettings | None = None, *, strict: bool = True) -> list[Question]:
    """Reads a file, and logs what it held. Unless `strict`, `data.columns` may be meant for another file."""
    data = data or DataSettings()
    rows = question_rows(path, data)
    reader = QuestionReader(columns_in(rows, data.columns, path, strict=strict))
    reader.report(questions := reader.read_all(rows), path)
    return questions


def content_of(rows: Sequence[Record]) -> str:
    """Returns a digest of what was read from a file, whatever format it came in."""
    return digest([row.model_dump(exclude={"where"}, exclude_defaults=True) for row in rows])


def as_row(question: Question) -> dict[str, Any]:
    """Returns a row that reads back as this question."""
    row = question.model_dump(exclude_defaults=True, exclude={"metadata"})
    return question.metadata | row | ({"evidence": question.evidence} if question.passages else {})


def require_passages(questions: list[Question], path: Path | str) -> list[Question]:
    for question in questions:
        if not question.passages or (question.evidence and not question.answers):
            raise InputError(
                f"{path}: question {question.id} lacks passages, evidence or answers. "
                "Build rows with `tgrpo data grounded`."
            )
    return questions


def require_rubrics(questions: list[Question], path: Path | str) -> list[Question]:
    return _require("rubrics", "rubrics", "Grading needs them; `tgrpo data rubrics` writes some.", questions, path)


def require_references(questions: list[Question], path: Path | str) -> list[Question]:
    advice = "These scores need one. To name its column, add --set data.columns.answers=NAME."
    return _require("answers", "reference answer", advice, questions, path)


def _require(name: str, what: str, advice: str, questions: list[Question], path: Path | str) -> list[Question]:
    if bare := [question.id for question in questions if not getattr(question, name)]:
        others = f", nor have {len(bare) - 1} more" if bare[1:] else ""
        raise InputError(f"{path}: question {bare[0]} has no {what}{others}. {advice}")
    return questions
