"""A question's rubrics, from any of the ways in which data sets and spreadsheets write them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.records import Rubric
from tgrpo.core.text import excerpt, terms
from tgrpo.data.tables import Cell, as_stored
from tgrpo.data.values import as_object, is_empty, unquoted

MAX_RUBRICS = 200
DESCRIPTION_KEYS = ("description", "criterion", "rubric_item", "rubric", "criteria", "requirement", "text", "title")
POINTS_KEYS = ("points", "weight")
_BULLET = re.compile(r"^\s*(?:[-*•–·]|\d{1,3}[.)])\s+")
_POINTS = re.compile(r"[+-]?\d{1,6}(\.\d*|,\d{1,2})?(e[+-]?\d{1,2})?", re.IGNORECASE)


def rubrics_from(value: object, where: str) -> list[Rubric]:
    """Reads a list of texts or objects. In a table's cell, each line is a rubric."""
    rubrics = (_rubric(item, f"{where}, rubric {number}") for number, item in enumerate(_items(value, where), 1))
    return list(rubrics_within_the_limit(list(rubrics), where))


def rubrics_within_the_limit(rubrics: Sequence[Rubric], where: str) -> tuple[Rubric, ...]:
    if len(rubrics) > MAX_RUBRICS:
        raise InputError(f"{where}: {len(rubrics)} rubrics are over the limit of {MAX_RUBRICS}.")
    return tuple(rubrics)


def _items(value: object, where: str) -> Iterator[object]:
    value = unquoted(value)
    if isinstance(value, str) and re.match(r"\s*\[\s*[{\"]", value) and isinstance(value, Cell):
        raise InputError(f"{where}: the rubrics begin as a JSON list, but are not one. Mend it, or write one a line.")
    if isinstance(value, Cell):
        yield from (_BULLET.sub("", line) for line in value.split("\n") if line.strip())
    elif isinstance(value, list):
        for item in value:
            yield from _items(item, where) if isinstance(item, Cell) else [item] * (not is_empty(item))
    elif isinstance(value, dict) and (columns := _as_columns(as_object(value))):
        yield from columns
    elif not is_empty(value):
        yield value


def _as_columns(fields: Mapping[str, Any]) -> list[dict[str, object]]:
    """Returns the objects of a list that is stored as a list for each field, as Hugging Face's datasets may do."""
    lengths = {len(column) if isinstance(column, list) else None for column in fields.values()}
    if len(lengths) != 1 or None in lengths:
        return []
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]


def _rubric(item: object, where: str) -> Rubric:
    if isinstance(item, str):
        return Rubric(description=item.strip())
    given = as_object(item)
    fields = {key: value.strip() for key, value in given.items() if isinstance(value, str)}
    if not (description := next(filter(None, map(fields.get, DESCRIPTION_KEYS)), "")):
        raise InputError(f'{where}: write a rubric as text, or as an object with a "description".')
    return Rubric(
        points=points_from(next((given[key] for key in POINTS_KEYS if not is_empty(given.get(key))), None), where),
        description=description,
        title=fields.get("title", "") if fields.get("title") != description else "",
        dimension=fields.get("dimension", ""),
        importance="_".join(terms(fields.get("importance", ""))),
    )


def points_from(value: object, where: str) -> float | None:
    if value is None:
        return None
    if not _POINTS.fullmatch(text := str(as_stored(value)).strip().replace("−", "-")):
        raise InputError(f"{where}: its points must be a number, not {excerpt(str(value), 40)!r}.")
    return float(text.replace(",", "."))
