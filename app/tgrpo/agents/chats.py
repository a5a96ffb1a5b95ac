"""A rollout as the conversation that chat templates, and so other trainers, take."""

import re
from contextlib import suppress
from typing import Any

import orjson

from tgrpo.agents.trajectories import with_json_arguments
from tgrpo.core.records import Message, Prompt, Rollout
from tgrpo.core.settings.config import Config
from tgrpo.models.tags import STOP
from tgrpo.tools.toolbox import tools_by_name

_THOUGHT = re.compile(r"\A\s*<think>(.*?)</think>", re.DOTALL)


def up_to_its_answer(rollout: Rollout) -> Rollout:
    """Leaves out the calls that a user's agent made after the one that gave its answer, as for a title."""
    said = [call.reply.content.strip() for call in rollout.calls]
    if not (answer := rollout.entry.answer) or answer not in said[:-1] or answer == said[-1]:
        return rollout
    end = len(said) - said[::-1].index(answer)
    return rollout.model_copy(update={"calls": rollout.calls[:end], "unsent": Prompt()})


def chat_of(rollout: Rollout, config: Config) -> list[dict[str, Any]]:
    """Returns the messages up to the policy's last reply. Our tags give way to the usual fields."""
    messages = rollout.messages
    if config.offers_tools and not config.is_native:
        asked, tools = len(rollout.prompt.messages), tools_by_name(config.tool_names, config.tools)
        replies = [with_json_arguments(_without_tags(message), tools) for message in messages[asked:]]
        if replies and rollout.entry.format == "ok":
            replies[-1] = replies[-1].with_content(rollout.entry.answer)
        messages = [*(m for m in messages[:asked] if not (m.role == "system" and "<call_tool" in m.content)), *replies]
    while rollout.calls and messages[-1].role != "assistant":
        messages.pop()
    return list(map(_as_row, messages))


def _without_tags(message: Message) -> Message:
    if message.role != "assistant":
        return message
    text = message.content.partition(STOP)[0].rpartition("<call_tool")[0] if message.tool_calls else message.content
    thought = _THOUGHT.match(text)
    content, reasoning = (text[thought.end() :], thought[1]) if thought else (text, "")
    return message.model_copy(update={"content": content.strip(), "reasoning": reasoning.strip()})


def _as_row(message: Message) -> dict[str, Any]:
    """Templates take a call's arguments as an object, where OpenAI's API has them as text."""
    row: dict[str, Any] = message.in_openai_form() | (
        {"reasoning_content": message.reasoning} if message.reasoning else {}
    )
    for call in row.get("tool_calls", ()):
        with suppress(ValueError):
            if isinstance(arguments := orjson.loads(call["function"]["arguments"]), dict):
                call["function"]["arguments"] = arguments
    return row
