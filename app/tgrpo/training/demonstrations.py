"""Transcripts for a supervised warm start."""

import re
from pathlib import Path
from typing import Any

from tgrpo.agents.endpoint.requests import Refusal, function_tool
from tgrpo.agents.tasks.base import Task
from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.records import Message, Question
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import Config, DataSettings
from tgrpo.core.values import list_from
from tgrpo.data.conversations import in_chat_form, is_conversation, messages_from
from tgrpo.data.questions import QuestionReader, columns_in, question_rows
from tgrpo.data.values import as_object, unquoted
from tgrpo.tools.toolbox import function_tools

MAX_TRANSCRIPTS_BYTES = 100 * 2**20  # they travel to the trainer as one job
_SHAPE = (
    '<think>...</think><call_tool name="google_search">...</call_tool><tool_output>...</tool_output>'
    "<think>...</think><answer>...</answer>"
)
_BARE_HITS = re.compile(r'"google_search">[^<]*+</call_tool>\s*+<tool_output>\s*+(?!<snippet|The search found|Error:)')


class Demonstration(Record):
    """A question, and a whole response to imitate."""

    question: Question
    transcript: str = ""
    messages: tuple[Message, ...] = ()  # these three are a logged conversation's, which stands in place of a transcript
    tools: tuple[dict[str, Any], ...] = ()
    untrained: tuple[int, ...] = ()  # the messages that have a weight of 0
    where: str = ""  # its file and line


def read_demonstrations(
    path: Path, task: Task, data: DataSettings | None = None, *, thinks: bool = True
) -> list[Demonstration]:
    data, demonstrations = data or DataSettings(), []
    rows = question_rows(path, data, MAX_TRANSCRIPTS_BYTES, also=["transcript"])
    reader = QuestionReader(columns_in(rows, data.columns, path, strict=False))
    for number, (where, row) in enumerate(rows):
        transcript = row.get("transcript")
        if not isinstance(transcript, str):
            advice = " Logged conversations are for your own agent: add --agent." * ("messages" in row)
            raise InputError(
                f'{where}: "transcript" must hold the whole response as text, tool results included.{advice}'
            )
        if (broken := task.read_transcript(transcript, thinks=thinks).format) != "ok":
            shape = f" It should read {_SHAPE}, and the tools are {', '.join(task.tools)}." if task.tools else ""
            raise InputError(
                f"{where}: the transcript would teach a broken format ({broken}). Mend or remove it.{shape}"
            )
        question = reader.read(row, where, number).without_extras()
        demonstrations.append(Demonstration(question=question, transcript=transcript.strip(), where=where))
    if bare := [where for where, row in rows if _BARE_HITS.search(row["transcript"])]:
        log.warning(
            f"{len(bare)} transcripts, from {bare[0]} on, show search results without <snippet> blocks. "
            "Real results will look different, so the warm start will teach less. See Warm start in docs/data.md."
        )
    return demonstrations


def read_logged(path: Path, config: Config) -> list[Demonstration]:
    """Reads conversations in OpenAI's form: rows with `messages`, and the `tools` that were on offer."""
    rows, offered = question_rows(path, config.data, MAX_TRANSCRIPTS_BYTES), function_tools(config)
    reader, demonstrations = QuestionReader(columns_in(rows, config.data.columns, path, strict=False)), []
    for number, (where, row) in enumerate(rows):
        items = unquoted(row.get("messages") or row.get("conversations"))
        if not isinstance(items, list) or not is_conversation(items):
            raise InputError(f'{where}: "messages" must hold a whole conversation, in OpenAI\'s form.')
        items = in_chat_form(items)
        messages, untrained = (
            messages_from(items, where),
            [n for n, m in enumerate(items) if as_object(m).get("weight") == 0],
        )
        if not any(message.role == "assistant" for n, message in enumerate(messages) if n and n not in untrained):
            raise InputError(f"{where}: the conversation has no reply of the assistant's to imitate. Remove it.")
        try:
            tools = [
                function_tool(as_object(tool)) for tool in list_from(unquoted(row.get("tools") or row.get("functions")))
            ]
        except Refusal as error:
            raise InputError(f"{where}: {error}") from None
        question = reader.read(row, where, number).without_extras()
        demonstrations.append(
            Demonstration(
                question=question, messages=messages, tools=tools or offered, untrained=untrained, where=where
            )
        )
    if bare := [d.where for d in demonstrations if not d.tools and any(message.tool_calls for message in d.messages)]:
        log.warning(
            f'{len(bare)} conversations, from {bare[0]} on, call tools but have no "tools". '
            "The agent's prompts will list them, so the warm start will teach less."
        )
    return demonstrations
