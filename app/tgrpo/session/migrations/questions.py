"""The questions of a run that an earlier release began.

Its journal has only a digest of them, so they are read once more as that release read them. Nothing here may change
what it returns.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.records import Message, Question, Rubric
from tgrpo.core.settings.config import Config, DataSettings, flatten, nested
from tgrpo.core.text import suggestion, terms
from tgrpo.data.held_out import fingerprints
from tgrpo.data.questions import QuestionReader, columns_in, content_of, question_layout
from tgrpo.data.rows import Row, lower_keys, read_rows
from tgrpo.data.shapes import RowReader
from tgrpo.session.migrations.workbooks import stored_sheets
from tgrpo.training.demonstrations import Demonstration

MAX_RUBRICS = 200


def as_an_earlier_release_read(setting: str, config: Config, content: str) -> list[Any]:
    """Returns the rows of `data.path` or `warm_start.path` whose digest is `content`, or none if it has changed."""
    path = Path(flatten(config.model_dump())[setting])
    for read_all in (_format_2_questions, format_1_questions):
        with suppress(InputError, KeyError):
            rows = _earlier_rows(path, config.data)
            found: list[Any] = read_all(rows, config.data)
            if setting == "warm_start.path":
                pairs = zip(found, rows, strict=False)
                found = [
                    Demonstration(
                        question=question.without_extras(), transcript=str(row["transcript"]).strip(), where=where
                    )
                    for question, (where, row) in pairs
                ]
            if content_of(found) == content:
                return found
    return []


def trained_on_at_most(settings: Mapping[str, Any], cursor: int) -> tuple[str, ...] | None:
    """Returns the fingerprints of all questions in the files that some weights were trained from, if they are at hand.

    It serves where no journal says which of them were drawn.
    """
    data = DataSettings.model_validate(nested(settings).get("data", {}))
    questions: list[Question] = []
    for name in filter(None, (settings.get("warm_start.path"), data.path if cursor else "")):
        try:
            questions += _format_2_questions(_earlier_rows(Path(name), data), data)
        except InputError:
            log.warning(f"{name} cannot be read, so its questions cannot be told from held-out ones.")
            return None
    return fingerprints(questions)


def _earlier_rows(path: Path, data: DataSettings) -> list[Row]:
    return read_rows(path, table=replace(question_layout(data, also=["transcript"]), read_sheets=stored_sheets))


class _Format2Row(RowReader):
    def _rubrics_by_another_name(self) -> list[Rubric]:
        return []


def _format_2_questions(rows: Sequence[tuple[str, Any]], data: DataSettings) -> list[Question]:
    return QuestionReader(columns_in(rows, data.columns, "", strict=False), row_reader=_Format2Row).read_all(rows)


def format_1_questions(rows: Sequence[tuple[str, Any]], data: DataSettings) -> list[Question]:
    return [_format_1_question(row, where, number) for number, (where, row) in enumerate(rows)]


def _format_1_question(row: Mapping[str, Any], where: str, number: int) -> Question:
    """Reads one row as a question. Only `query` is required. Without an id, the row's number is used."""
    truth = as_object(row.get("ground_truth")) | as_object(as_object(row.get("reward_model")).get("ground_truth"))
    fields = truth | {key: value for key, value in row.items() if value is not None}
    query, messages = fields.get("query"), []
    conversation = row.get("messages", row.get("prompt") if query is None else None)
    if isinstance(conversation, list) and not truth:
        messages = _conversation(conversation, where)
        query = messages[0].content if len(messages) == 1 else "\n\n".join(f"{m.role}: {m.content}" for m in messages)
    if not isinstance(query, str) or not query.strip():
        raise InputError(
            f'{where}: "query" must hold the question as text. The row has: {", ".join(row) or "nothing"}.'
        )
    if "rubrics" not in fields and (close := [key for key in fields if suggestion(key, ["rubrics"], cutoff=0.8)]):
        raise InputError(f'{where}: unknown field "{close[0]}". Did you mean "rubrics"?')
    identity = fields.get("id", fields.get("prompt_id", as_object(fields.get("extra_info")).get("index")))
    return Question(
        id=str(number if identity is None else identity),
        query=query.strip(),
        rubrics=rubrics_from(fields.get("rubrics"), where),
        messages=messages if len(messages) > 1 else [],
        **(
            {name: _texts(fields, name, where) for name in ("passages", "evidence", "answers")}
            if "passages" in fields
            else {}
        ),
    )


def _conversation(items: list[Any], where: str) -> list[Message]:
    try:
        messages = [
            Message(role=str(f.get("role")).strip().lower(), content=f.get("content")) for f in map(as_object, items)
        ]
    except ValueError:
        raise InputError(
            f'{where}: each message needs a "role" of system, user or assistant, and a text "content".'
        ) from None
    if not messages or messages[-1].role != "user":
        raise InputError(f"{where}: the conversation must end with the user's message.")
    return messages


def _texts(fields: Mapping[str, Any], name: str, where: str) -> list[str]:
    value = fields.get(name)
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise InputError(f'{where}: a row with "passages" needs "{name}" as a list of texts, even if an empty one.')
    return [item.strip() for item in items if item.strip()]


def as_object(value: object) -> dict[str, Any]:
    """Returns a nested object, which exports often store as a JSON string."""
    value = _unquoted(value)
    return lower_keys(value) if isinstance(value, dict) else {}


def _unquoted(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return orjson.loads(value)
    return value


def rubrics_from(value: object, where: str) -> list[Rubric]:
    value = _unquoted(value)
    items = [] if value is None else value if isinstance(value, list) else [value]
    if len(items) > MAX_RUBRICS:
        raise InputError(f"{where}: {len(items)} rubrics are over the limit of {MAX_RUBRICS}.")
    present = [item for item in items if not isinstance(item, str) or item.strip()]
    return [_rubric(item, f"{where}, rubric {number}") for number, item in enumerate(present, 1)]


def _rubric(item: object, where: str) -> Rubric:
    if isinstance(item, str):
        return Rubric(description=item.strip())
    fields = {key: value.strip() for key, value in as_object(item).items() if isinstance(value, str)}
    description = fields.get("description") or fields.get("criterion") or fields.get("title")
    if not description:
        raise InputError(f'{where}: write a rubric as text, or as an object with a "description".')
    points = next((value for key in ("points", "weight") if (value := as_object(item).get(key)) is not None), None)
    if points is not None and not re.fullmatch(r"[+-]?\d{1,6}(\.\d*)?(e-\d+)?", str(points).strip()):
        raise InputError(f"{where}: its points must be a number, not {points!r}.")
    return Rubric(
        points=None if points is None else float(points),
        description=description,
        title=fields.get("title", "") if fields.get("title") != description else "",
        dimension=fields.get("dimension", ""),
        importance="_".join(terms(fields.get("importance", ""))),
    )
