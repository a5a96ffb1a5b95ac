"""Which of a row's columns hold the question, its rubrics, its reference answers and its id.

A column inside another is named by its path, such as reward_model.ground_truth.target.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from tgrpo.core.settings.config import ColumnSettings
from tgrpo.core.text import suggestion
from tgrpo.data.rows import as_json
from tgrpo.data.tables import column_name
from tgrpo.data.values import as_object, is_empty, unquoted

_NESTS = ("ground_truth", "reward_model.ground_truth", "reward_model", "extra_info", "extra_info.reward_model")


def _anywhere(*names: str) -> tuple[str, ...]:
    return tuple(f"{nest}.{name}".lstrip(".") for name in names for nest in ("", *_NESTS))


# Each field's columns. Where a row fills several, the first is used.
BARE_QUERY = (*_anywhere("query", "question"), "questions", "问题")
PROMPT = ("messages", "prompt", "conversations", "conversation", "problem", "instruction", "input")
RUBRICS = (*_anywhere("rubrics", "rubric"), "rubric_list", "评分标准")
MAYBE_RUBRICS = (*_anywhere("criteria", "checklist"), "criterion", "rubric_item", "grading_criteria")
ANSWERS = (
    *("answers", "golden_answers", "gold_answers", "reference_answers", "reference_answer", "golden_answer"),
    *("gold_answer", "expected_answer", "correct_answer", "answer", "reference", "ground_truth.target"),
    *("reward_model.ground_truth.target", "ground_truth.answer", "reward_model.ground_truth.answer", "ground_truth"),
    *("reward_model.ground_truth", "extra_info.answer", "target", "solution", "答案", "参考答案"),
)
ID = ("id", "prompt_id", "extra_info.index", "_id", "question_id", "qid")
NUMBERED_RUBRIC = re.compile(r"(rubric|criterion|criteria)_?#?\d+")
_KNOWN = frozenset((*BARE_QUERY, *PROMPT, *RUBRICS, *MAYBE_RUBRICS, *ANSWERS, *ID, "chosen", "rejected"))
_RUBRIC_LIKE = re.compile(r"(?<!l)rubri|criteri|kriteri|checklist|grading|mark(ing)?_scheme|scoring_guide|评分")
_ABOUT_RUBRICS = re.compile(  # such as rubric_id or grading_model
    r"^(n|num|has)_|_(id|version|source|model|count|type|name|title|url|path|file|date|time|author|by|method|mode|status"
    r"|score|result|weight|point|scale|category|tag|lang|language)s?$"
)
_name = lru_cache(maxsize=4096)(column_name)


def is_known_column(name: str, named: ColumnSettings) -> bool:
    name = column_name(name)
    chosen = (column_name(column) for _, column in named if column)
    return name in _KNOWN or bool(NUMBERED_RUBRIC.fullmatch(name)) or name in chosen


def looks_like_rubrics(path: str, value: object) -> bool:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return not set(as_object(value[0])).isdisjoint(("criterion", "rubric_item", "points")) or _sounds_so(path)
    return isinstance(value, str | list | dict) and path not in _NESTS and _sounds_so(path)


@lru_cache(maxsize=4096)
def _sounds_so(path: str) -> bool:
    name = path.rpartition(".")[2]
    is_like = _RUBRIC_LIKE.search(name) or suggestion(name, ["rubrics"], cutoff=0.8)
    return bool(is_like) and not _ABOUT_RUBRICS.search(name)


class Columns:
    """One row's filled columns by path. It keeps track of those that have been taken."""

    def __init__(self, row: Mapping[str, Any], named: ColumnSettings) -> None:
        self.row, self.taken = row, set[str]()
        self.values: dict[str, Any] = {}
        chosen = (column_name(column).split(".") for _, column in named if "." in column)
        self._nests = {*_NESTS, *(".".join(parts[:end]) for parts in chosen for end in range(1, len(parts)))}
        self._add(row, "")

    def _add(self, fields: Mapping[str, Any], prefix: str) -> None:
        for key, value in fields.items():
            if not is_empty(value):
                path = prefix + _name(key)
                inner = unquoted(value) if path in self._nests else value
                self.values.setdefault(path, inner if isinstance(inner, dict) else value)
                if path in self._nests and isinstance(inner, dict):
                    self._add(inner, f"{path}.")

    def among(self, paths: Sequence[str]) -> list[str]:
        """Returns those of the paths that the row fills."""
        return [path for path in paths if path in self.values]

    def take(self, path: str, copies: Sequence[str] = ()) -> Any:
        """Returns a column's value. It is no metadata any more, and nor are those of `copies` that repeat it."""
        value = self.values[path]
        self.taken.update([path], (other for other in self.among(copies) if self.values[other] == value))
        return value

    def left_over(self) -> dict[str, Any]:
        """Returns all that was not taken, under the row's own names."""

        def without_taken(fields: Mapping[str, Any], prefix: str) -> dict[str, Any]:
            left = {}
            for key, value in fields.items():
                if (path := prefix + _name(key)) in self.values and path not in self.taken and not is_empty(value):
                    if path not in self._nests or not isinstance(self.values[path], dict):
                        left[key] = value
                    elif inner := without_taken(self.values[path], f"{path}."):
                        left[key] = inner
            return left

        left = without_taken(self.row, "")
        return as_json(left) if left else {}
