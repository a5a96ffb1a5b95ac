"""From a row to a question, in each of the shapes that this field's data sets have."""

import re
import shlex
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.records import Message, Question, Rubric
from tgrpo.core.settings.config import ColumnSettings
from tgrpo.core.text import excerpt
from tgrpo.core.values import list_from
from tgrpo.data import columns
from tgrpo.data.columns import Columns
from tgrpo.data.conversations import as_query, before_the_reply, is_conversation, messages_from
from tgrpo.data.rubric_lists import POINTS_KEYS, points_from, rubrics_from
from tgrpo.data.tables import Cell, column_name
from tgrpo.data.values import as_object, as_text, is_empty, unquoted

_SEARCH_R1 = re.compile(r"\A(?=.*<search>).*\bQuestion: *(.+)", re.DOTALL)  # its instructions, and then the question


class RowReader:
    """Reads one row. `used` then says which column gave each field."""

    def __init__(self, row: Mapping[str, Any], where: str, named: ColumnSettings) -> None:
        self.columns, self.used = Columns(row, named), dict[str, str]()
        self._where, self._named = where, named
        self._reply = ""  # the assistant's message that ends a conversation

    def question(self, number: int) -> Question:
        """Returns the question. Without an id, it gets `number`."""
        query, messages = self._asked()
        grounded = self._grounded() if self.columns.row.get("passages") is not None else {}
        identity = next(filter(None, (self._text("id", path) for path in self._candidates("id", columns.ID))), None)
        is_a_table = any(isinstance(value, Cell) for value in self.columns.row.values())
        return Question(
            id=str(number) if identity is None else _whole(identity) if is_a_table else identity,
            query=query,
            messages=messages if len(messages) > 1 else [],
            rubrics=self.rubrics(),
            **({"answers": self._answers()} | grounded),
            metadata=self.columns.left_over(),
        )

    @property
    def has_question(self) -> bool:
        return bool(self._candidates("query", (*columns.BARE_QUERY, *columns.PROMPT)))

    def _candidates(self, field: str, usual: Sequence[str]) -> list[str]:
        named = getattr(self._named, field)
        return self.columns.among([column_name(named)] if named else usual)

    def _use(self, field: str, path: str, copies: Sequence[str] = ()) -> Any:
        self.used.setdefault(field, path)
        return self.columns.take(path, copies)

    def _text(self, field: str, path: str, copies: Sequence[str] = ()) -> str | None:
        text = as_text(self.columns.values[path])
        return text if text is None else as_text(self._use(field, path, copies))

    def _asked(self) -> tuple[str, list[Message]]:
        """Returns the question, and its conversation if it has one.

        A bare question wins over a prompt of one turn, which may wrap it in another agent's instructions.
        """
        values, prompts = self.columns.values, self._candidates("query", columns.PROMPT)
        dialogues = prompts or self._candidates("query", ["chosen"])  # a preference pair may have no prompt of its own
        chat = next((path for path in dialogues if is_conversation(unquoted(values[path]))), None)
        chat = chat if chat != "chosen" or not self.has_question else None
        bare = next(
            (p for p in self._candidates("query", columns.BARE_QUERY) if p != chat and as_text(values[p])), None
        )
        if chat and self._needs_the_conversation(chat, bare):
            messages = self._conversation(chat)
            if bare == "query":
                self.columns.take(bare)
            if len(messages) == 1 and (wrapped := _SEARCH_R1.match(messages[0].content)):
                return wrapped[1].strip(), []
            return as_query(messages), messages
        if bare:
            if chat:
                self.columns.take(chat)
            return str(self._text("query", bare, columns.BARE_QUERY)), []
        for path in prompts:
            if query := self._text("query", path):
                further = self._text("query", "input") if path == "instruction" and "input" in values else None
                wrapped = _SEARCH_R1.match(query)
                return wrapped[1].strip() if wrapped else f"{query}\n\n{further or ''}".strip(), []
        raise self._no_question()

    def _needs_the_conversation(self, chat: str, bare: str | None) -> bool:
        if bare is None:
            return True
        if "ground_truth" in bare or (bare == "query" and chat != "messages"):
            return False
        roles = [str(as_object(message).get("role")).lower() for message in unquoted(self.columns.values[chat])]  # type: ignore[attr-defined]
        return bare == "query" or roles.count("user") > 1

    def _conversation(self, path: str) -> list[Message]:
        messages = messages_from(unquoted(self._use("query", path)), self._where)  # type: ignore[arg-type]
        if messages[-1].role == "assistant":
            self._reply = "" if messages[-1].tool_calls else messages[-1].content.strip()
            has_tools = any(message.tool_calls or message.role == "tool" for message in messages[-2:])
            messages = before_the_reply(messages, attrgetter("role")) if has_tools else messages[:-1]
        if not messages or messages[-1].role not in ("user", "tool") or not as_query(messages):
            raise InputError(f"{self._where}: the conversation must end with the user's message, or a tool's result.")
        return messages

    def _no_question(self) -> InputError:
        row = self.columns.row
        wanted = {column_name(self._named.query)} if self._named.query else {*columns.BARE_QUERY, *columns.PROMPT}
        if own := [name for name in row if column_name(name) in wanted]:
            return InputError(
                f'{self._where}: "{own[0]}" must hold the question as text. Fill it in, or remove the row.'
            )
        return InputError(
            f'{self._where}: "query" must hold the question as text. '
            f"The row has: {excerpt(', '.join(row)) or 'nothing'}. "
            "To use another column, add --set data.columns.query=NAME."
        )

    def rubrics(self) -> list[Rubric]:
        values = self.columns.values
        numbered = [] if self._named.rubrics else [path for path in values if columns.NUMBERED_RUBRIC.fullmatch(path)]
        rubrics: list[Rubric] = []
        for path in self._candidates("rubrics", (*columns.RUBRICS, *columns.MAYBE_RUBRICS)):
            try:
                rubrics = rubrics_from(values[path], self._where)
            except InputError:
                if self._named.rubrics or path in columns.RUBRICS:
                    raise
            else:
                self._use("rubrics", path, columns.RUBRICS)
                break
        for path in numbered:
            rubrics += rubrics_from(self._use("rubrics", path), self._where)
        rubrics = rubrics or ([] if self._named.rubrics else self._rubrics_by_another_name())
        weights = self.columns.among(POINTS_KEYS)
        if len(rubrics) == 1 and weights and self.used["rubrics"] in ("rubric", "criterion", "rubric_item"):
            points = points_from(self.columns.take(weights[0]), self._where)  # a table with a row for each rubric
            return [rubrics[0].model_copy(update={"points": points})]
        return rubrics

    def _rubrics_by_another_name(self) -> list[Rubric]:
        """Returns the rubrics in a column such as `grading_rubric`, if it is the only one that looks like them."""
        named = {column_name(column) for _, column in self._named}
        left = {path: value for path, value in self.columns.values.items() if path not in self.columns.taken | named}
        found = [path for path, value in left.items() if columns.looks_like_rubrics(path, value)]
        if found[1:]:
            raise InputError(
                f"{self._where}: the columns {excerpt(', '.join(found))} all look like rubrics. "
                f"To choose one, add --set data.columns.rubrics={shlex.quote(found[0])}"
            )
        return rubrics_from(self._use("rubrics", found[0]), f'{self._where}, "{found[0]}"') if found else []

    def _answers(self) -> list[str]:
        for path in self._candidates("answers", columns.ANSWERS):
            if answers := _references(self.columns.values[path], may_be_several=path.endswith("s")):
                self._use("answers", path, columns.ANSWERS)
                return answers
            if self._named.answers and answers is None:
                raise InputError(f'{self._where}: "{path}" must hold a reference answer, or a list of them.')
        return [self._reply] if self._reply else []

    def _grounded(self) -> dict[str, list[str]]:
        """Returns the grounded task's fields. Another data set's passages, without evidence, are only metadata."""
        row, found = self.columns.row, {}
        if "evidence" not in row:
            return {}
        for name in ("passages", "evidence"):
            value = unquoted(row[name])
            items = [] if value is None else [value] if isinstance(value, str) else value
            if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
                advice = f'needs "{name}" as a list of texts, even if an empty one'
                raise InputError(f'{self._where}: a row with "passages" {advice}.')
            found[name] = [item.strip() for item in items if item.strip()]
            self.columns.taken.add(name)
        return found


def _whole(text: str) -> str:
    """Data frames write 1999 as 1999.0 if its column has a gap."""
    return re.sub(r"\A(-?\d+)\.0\Z", r"\1", text)


def _references(value: object, *, may_be_several: bool) -> list[str] | None:
    """Returns the reference answers in a value, or None if it holds something else."""
    parsed = unquoted(value)
    if isinstance(parsed, list) and isinstance(value, str) and not may_be_several:
        parsed = parsed if all(isinstance(item, str) for item in parsed) else value  # [0, 1] is an answer in itself
    if isinstance(parsed, dict):  # SQuAD's and TriviaQA's
        fields = as_object(parsed)
        parsed = [item for key in ("text", "value", "aliases") for item in list_from(fields.get(key))] or None
    elif isinstance(parsed, Cell) and may_be_several:
        parsed = [form for answer in re.split(r"[\n|]", parsed) for form in (answer, _whole(answer))]
    elif isinstance(parsed, Cell):
        parsed = [parsed, _whole(parsed)]
    texts = [as_text(item) for item in list_from(parsed) if not is_empty(item)]
    return None if parsed is None or None in texts else list(dict.fromkeys(filter(None, texts)))
