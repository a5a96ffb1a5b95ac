"""Groups of answers to rank."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from tgrpo.agents.tasks.base import task_for, thinking_is_on
from tgrpo.agents.trajectories import with_trajectory
from tgrpo.core.errors import InputError
from tgrpo.core.records import Entry, Message, Question
from tgrpo.core.settings.config import ColumnSettings, Config
from tgrpo.data.conversations import before_the_reply, is_conversation, messages_from
from tgrpo.data.questions import QuestionReader
from tgrpo.data.rows import Row
from tgrpo.data.shapes import RowReader
from tgrpo.data.tables import column_name
from tgrpo.data.values import as_object, as_text, unquoted
from tgrpo.models.reasoning import before_end_token, without_reasoning
from tgrpo.models.tags import as_sampled, with_calls

MAX_GROUP = 64
CANDIDATE_COLUMNS = ("answers", "transcripts", "completions", "responses", "candidates")
FORMAT_REASONS = "format_reasons"  # "ok" or the rule broken, for each answer whose text cannot show it
_NUMBERED = re.compile(r"(answer|response|completion|candidate|output)_?(\d+|_[a-z])")
_LAST_TURN = "\n\nAssistant:"  # in a dialogue written as one text


@dataclass(frozen=True)
class AnswerGroup:
    """A question, and the answers to rank for it."""

    question: Question
    entries: list[Entry]
    has_format: bool  # bare answers have none to check


def answer_groups_from(
    rows: Iterable[Row], config: Config, reader: QuestionReader, first: int = 0
) -> Iterator[AnswerGroup]:
    """Reads rows of a question with its answers, its whole transcripts, or a chosen and a rejected answer.

    An answer is a text, or messages with tool calls and results. Those may begin with the question.
    """
    for number, (where, given) in enumerate(rows, first):
        row = dict(given)
        column, items = _take_candidates(row, where, reader.named.answers)
        items = list(map(_as_messages, items)) if isinstance(items, list) else items
        if not isinstance(items, list) or not all(isinstance(i, str | None) or is_conversation(i) for i in items):
            raise InputError(f'{where}: "{column}" must be a list of texts, or of lists of messages.')
        if not 2 <= len(items) <= MAX_GROUP:
            raise InputError(f'{where}: "{column}" must hold 2 to {MAX_GROUP} texts, not {len(items)}.')
        if all(isinstance(item, list) for item in items) and not RowReader(row, where, reader.named).has_question:
            row |= {"messages": asked} if (asked := _shared_opening(items)) else {}
        reasons = _take_format_reasons(row, where, len(items))
        question = reader.read(row, where, number)
        has_format = column == "transcripts" and not any(isinstance(item, list) for item in items)
        entries = [_entry(item or "", question, config, where, is_transcript=column == "transcripts") for item in items]
        if reasons:
            entries = [entry.model_copy(update={"format": why}) for entry, why in zip(entries, reasons, strict=True)]
        yield AnswerGroup(question, entries, has_format or bool(reasons))


def _take_format_reasons(row: dict[str, Any], where: str, answers: int) -> list[str]:
    if not (reasons := unquoted(row.pop(FORMAT_REASONS, None))):
        return []
    if not isinstance(reasons, list) or len(reasons) != answers or not all(isinstance(why, str) for why in reasons):
        raise InputError(f'{where}: "{FORMAT_REASONS}" must list "ok" or the broken rule for all {answers} answers.')
    return reasons


def _as_messages(item: object) -> object:
    """Returns the messages that an item holds or spells out, and any other item as it is."""
    found = unquoted(item)
    found = as_object(found).get("messages", [found]) if isinstance(found, dict) else found
    has_roles = isinstance(found, list) and found and all(as_object(each).keys() & {"role", "from"} for each in found)
    return found if has_roles or not isinstance(item, str) else item


def _role_of(message: object) -> str:
    fields = as_object(message)
    return str(fields.get("role", fields.get("from"))).strip().lower()


def _shared_opening(conversations: Sequence[list[object]]) -> list[object]:
    same = takewhile(
        lambda turns: all(turn == turns[0] for turn in turns), zip(*(c[:-1] for c in conversations), strict=False)
    )
    return before_the_reply([turns[0] for turns in same], _role_of)


def _entry(item: str | list[object], question: Question, config: Config, where: str, *, is_transcript: bool) -> Entry:
    if isinstance(item, list):
        messages = messages_from(item, where)
        has_answer = messages[-1].role == "assistant" and not messages[-1].tool_calls
        answer = without_reasoning(before_end_token(messages[-1].content)[0]) if has_answer else ""
        entry = Entry(answer=answer.strip(), format="none", calls=sum(each.role == "tool" for each in messages))
    elif is_transcript:
        response, opening = as_sampled(item, thinks=thinking_is_on(config))
        entry = task_for(config).read(response, opening)
        messages = with_calls(response) if config.tool_names else response
    else:
        entry, messages = Entry(answer=item.strip(), format="none"), [Message(role="assistant", content=item)]
    has_question = bool(messages) and messages[0].role in ("system", "user")
    return with_trajectory(entry, messages if has_question else [*question.conversation, *messages], question, config)


def number_in(name: str) -> int:
    """Returns the number or letter that ends a name such as "answer 2", with A as 1."""
    digits = re.search(r"\d{1,9}$", name := column_name(name))
    return int(digits[0]) if digits else ord(name[-1]) - ord("a") + 1


def _take_candidates(row: dict[str, Any], where: str, named: str) -> tuple[str, object]:
    """Takes what is to be ranked out of the row, and returns it with its column's name."""
    names = CANDIDATE_COLUMNS[1:] if "passages" in row else CANDIDATE_COLUMNS  # there, answers are references
    listed = [name for name in names if row.get(name) is not None]
    if "answers" in listed and len(listed) == 2 and "transcripts" not in listed:
        listed.remove("answers")
    if len(listed) > 1 and {"answers", "transcripts"} <= set(listed):
        raise InputError(f'{where}: give either "answers" or "transcripts", as a list of texts.')
    if listed:
        return listed[0], unquoted(row.pop(listed[0]))
    if "chosen" in row and "rejected" in row:
        return "chosen", [_reply(row, name, where) for name in ("chosen", "rejected")]
    if numbered := sorted((name for name in row if _NUMBERED.fullmatch(column_name(name))), key=number_in):
        cells = [row.pop(name) for name in numbered]
        while len(cells) > 2 and cells[-1] is None:  # the table is as wide as its largest group
            cells.pop()
        return numbered[0], [cell if cell is None else as_text(cell) or cell for cell in cells]
    if own := [name for name in row if column_name(name) == column_name(named)]:
        return own[0], unquoted(row.pop(own[0]))
    raise InputError(f'{where}: give either "answers" or "transcripts" as a list of texts, or "chosen" and "rejected".')


def _reply(row: dict[str, Any], name: str, where: str) -> object:
    """Returns one side of a preference pair. Where the row has no prompt, the side's own dialogue gives it."""
    value = row.pop(name)
    has_prompt = RowReader(row, where, ColumnSettings()).has_question
    side = unquoted(value)
    side = [side] if isinstance(side, dict) and as_object(side).keys() & {"role", "from"} else side
    if isinstance(side, list) and is_conversation(side):
        if not has_prompt and (asked := before_the_reply(side[:-1], _role_of)):
            row["messages"] = asked
        return side
    if isinstance(value, str) and value.lstrip().startswith("Human:") and _LAST_TURN in value:
        dialogue, _, value = value.rpartition(_LAST_TURN)
        if not has_prompt:
            row["prompt"] = dialogue
    return value
