"""Another trainer's prompts and completions, in TRL's layout, as groups of answers."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from tgrpo.data.questions import as_object
from tgrpo.errors import InputError
from tgrpo.files import Row, python_rows
from tgrpo.reasoning import before_end_token, without_reasoning
from tgrpo.text import excerpt, suggestion

_QUESTION_COLUMNS = ("rubrics", "passages", "evidence", "answers")
_GROUP_SIZE = 'settings={"rollout.group_size": N}, where N is the trainer\'s num_generations'
Sample = tuple[dict[str, Any], str]
"""A completion's question, as a row, and the completion's answer."""


def samples_from(prompts: Sequence[Any], completions: Sequence[Any], columns: Mapping[str, Any]) -> list[Sample]:
    """Reads plain or conversational prompts and completions, with the columns that describe each question."""
    wanted = _QUESTION_COLUMNS if "passages" in columns else _QUESTION_COLUMNS[:1]
    used = {name: columns[name] for name in wanted if columns.get(name) is not None}
    if "rubrics" not in used and (close := [name for name in columns if suggestion(name.lower(), ["rubrics"], 0.8)]):
        raise InputError(f'The column "{close[0]}" looks like rubrics, and would not be used. Rename it to "rubrics".')
    for name, values in {"prompts": prompts, "completions": completions, **used}.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != len(completions):
            raise InputError(f"{name}: give a list with one value for each completion.")
    rows = (
        {"prompt": prompt, "completion": completion} | {name: values[number] for name, values in used.items()}
        for number, (prompt, completion) in enumerate(zip(prompts, completions, strict=True))
    )
    return [_sample(row, where) for where, row in python_rows(rows, "completions")]


def _sample(row: dict[str, Any], where: str) -> Sample:
    prompt, completion = row.pop("prompt"), row.pop("completion")
    if isinstance(prompt, list):
        row["messages"] = [{"role": as_object(m).get("role"), "content": _text_of(m, where)} for m in prompt]
    else:
        row["query"] = prompt
    if isinstance(completion, list):  # with tools it has several messages, and the answer is the assistant's last
        said = [message for message in completion if as_object(message).get("role", "assistant") == "assistant"]
        completion = _text_of(said[-1], where) if said else ""
    if not isinstance(completion, str):
        raise InputError(f"{where}: a completion must be a text or a list of messages.")
    return row, completion


def _text_of(message: object, where: str) -> str:
    content = as_object(message).get("content") or ""
    if isinstance(content, list):
        content = "".join(as_object(part).get("text") or "" for part in content)
    if not isinstance(message, dict) or not isinstance(content, str):
        raise InputError(f'{where}: each message must be a dict with a "role" and a text "content".')
    return content


class GroupFinder:
    """Cuts each batch into groups, and refuses a batch in which one may be incomplete."""

    def __init__(self, size: int | None) -> None:
        """Without a `size`, the first batch shows it."""
        self._size, self._is_set = size, size is not None

    def rows(self, samples: Sequence[Sample], *, known_whole: bool, may_be_a_slice: bool) -> list[Row]:
        """Returns a row for each group, as `tgrpo rank` reads them.

        `known_whole` means that the caller never splits a group. `may_be_a_slice` means that other processes may hold
        the rest of the batch.
        """
        runs = [(question, [answer for _, answer in run]) for question, run in groupby(samples, lambda s: s[0])]
        if not runs:
            return []
        lengths, rows = [len(answers) for _, answers in runs], list[Row]()
        size = self._size_for(lengths, known_whole=known_whole and not may_be_a_slice, may_be_a_slice=may_be_a_slice)
        for question, answers in runs:
            for start in range(0, len(answers), size):  # a prompt may come twice in a row
                group = answers[start : start + size]
                texts = {"transcripts": group} if "passages" in question else {"answers": list(map(_answer, group))}
                rows.append((f"the group at completions[{len(rows) * size}]", question | texts | {"id": ""}))
        return rows

    def _size_for(self, lengths: Sequence[int], *, known_whole: bool, may_be_a_slice: bool) -> int:
        common = math.gcd(*lengths)
        if self._size and common % self._size == 0 and (self._is_set or not known_whole):
            return self._size
        if known_whole or (self._size is None and len(set(lengths)) == 1 and not may_be_a_slice):
            self._size = self._size or common
            return common
        advice = "" if self._is_set else f" Give the size of a whole group as {_GROUP_SIZE}."
        expected = f"groups of {self._size}" if self._size else "groups of one size"
        raise InputError(
            f"The completions come in runs of {excerpt(str(list(lengths)), 60)}, which may not be whole "
            f"{expected}. Part of a group cannot be ranked: pass each group in one call, side by side.{advice}"
        )


def _answer(completion: str) -> str:
    return without_reasoning(before_end_token(completion)[0])
