"""Another trainer's prompts and completions, in TRL's layout, as groups of answers."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.text import excerpt
from tgrpo.data.columns import ANSWERS, RUBRICS
from tgrpo.data.conversations import messages_from, text_of
from tgrpo.data.rows import Row, python_rows
from tgrpo.data.tables import column_name
from tgrpo.data.values import as_object
from tgrpo.models.reasoning import before_end_token, without_reasoning
from tgrpo.models.tags import opening_of
from tgrpo.rewards.given_groups import CANDIDATE_COLUMNS

_TRAINERS_OWN = ("completion_ids", "environments")  # these come with each completion, and are no part of its question
_OURS = ("prompt", "completion", "messages", "query", "question", "transcripts", *CANDIDATE_COLUMNS[2:])
_GROUP_SIZE = 'settings={"rollout.group_size": N}, where N is the trainer\'s num_generations'
Sample = tuple[dict[str, Any], str | list[Any]]
"""A completion's question, as a row, and the completion: a text, or its messages if it used tools."""


def samples_from(prompts: Sequence[Any], completions: Sequence[Any], columns: Mapping[str, Any]) -> list[Sample]:
    """Reads plain or conversational prompts and completions, with the columns that describe each question."""
    used = {
        name: values
        for name, values in columns.items()
        if name not in (*_TRAINERS_OWN, *_OURS)
        and values is not None
        and (_is_read(name) or (isinstance(values, list) and len(values) == len(completions)))
    }
    if "answers" in used and "passages" not in used:  # here they are references, and not what is ranked
        used["reference_answers"] = used.pop("answers")
    for name, values in {"prompts": prompts, "completions": completions, **used}.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != len(completions):
            raise InputError(f"{name}: give a list with one value for each completion.")
    rows = (
        {"prompt": prompt, "completion": completion} | {name: values[number] for name, values in used.items()}
        for number, (prompt, completion) in enumerate(zip(prompts, completions, strict=True))
    )
    return [_sample(row, where) for where, row in python_rows(rows, "completions")]


def _is_read(name: str) -> bool:
    return column_name(name) in ("prompt", "query", "messages", "passages", "evidence", *RUBRICS, *ANSWERS)


def _asked(sample: Sample) -> dict[str, Any]:
    """Returns what makes completions one group. Another column may differ within it, as an index would."""
    return {name: value for name, value in sample[0].items() if _is_read(name)}


def _sample(row: dict[str, Any], where: str) -> Sample:
    prompt, completion = row.pop("prompt"), row.pop("completion")
    if isinstance(prompt, list):
        row["messages"] = [message.in_openai_form() for message in messages_from(prompt, where)]
    else:
        row["query"] = prompt
        if isinstance(completion, str) and opening_of(str(prompt)).strip() == "<think>":
            completion = "<think>" + completion.removeprefix("<think>")
    if isinstance(completion, list) and any(map(_is_about_a_tool, completion)):
        return row, completion
    if isinstance(completion, list):
        said = [message for message in completion if as_object(message).get("role", "assistant") == "assistant"]
        completion = text_of(said[-1], where) if said else ""
    if not isinstance(completion, str):
        raise InputError(f"{where}: a completion must be a text or a list of messages.")
    return row, completion


def _is_about_a_tool(message: object) -> bool:
    fields = as_object(message)
    return (
        bool(fields.get("tool_calls") or fields.get("function_call")) or fields.get("role", "assistant") != "assistant"
    )


class GroupFinder:
    """Cuts each batch into groups, and refuses a batch in which one may be incomplete."""

    def __init__(self, size: int | None) -> None:
        """Without a `size`, the first batch shows it."""
        self._size, self._is_set = size, size is not None

    def rows(self, samples: Sequence[Sample], *, may_be_a_slice: bool) -> list[Row]:
        """Returns a row for each group, as `tgrpo rank` reads them.

        `may_be_a_slice` means that other processes may hold the rest of the batch.
        """
        together = (list(run) for _, run in groupby(samples, _asked))
        runs = [(run[0][0], [answer for _, answer in run]) for run in together]
        if not runs:
            return []
        lengths, rows = [len(answers) for _, answers in runs], list[Row]()
        size = self._size_for(lengths, may_be_a_slice=may_be_a_slice)
        for question, answers in runs:
            for start in range(0, len(answers), size):  # a prompt may come twice in a row
                group = answers[start : start + size]
                texts = {"transcripts": group} if "passages" in question else {"answers": list(map(_answer, group))}
                rows.append((f"the group at completions[{len(rows) * size}]", question | texts | {"id": ""}))
        return rows

    def _size_for(self, lengths: Sequence[int], *, may_be_a_slice: bool) -> int:
        common = math.gcd(*lengths)
        if self._size and common % self._size == 0:
            return self._size
        if self._size is None and len(set(lengths)) == 1 and not may_be_a_slice:
            self._size = common
            return common
        advice = "" if self._is_set else f" Give the size of a whole group as {_GROUP_SIZE}."
        expected = f"groups of {self._size}" if self._size else "groups of one size"
        raise InputError(
            f"The completions come in runs of {excerpt(str(list(lengths)), 60)}, which may not be whole "
            f"{expected}. Part of a group cannot be ranked: pass each group in one call, side by side.{advice}"
        )


def _answer(completion: str | list[Any]) -> str | list[Any]:
    return without_reasoning(before_end_token(completion)[0]) if isinstance(completion, str) else completion
