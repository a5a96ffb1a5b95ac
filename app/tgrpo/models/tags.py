"""The text of the tag protocol: `<think>`, `<call_tool>`, `<tool_output>` and `<answer>`, in one assistant turn."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tgrpo.core.records import Message, Rollout, ToolCall
from tgrpo.models.reasoning import before_end_token, unopened_closer, without_reasoning

SEARCH, BROWSE = "google_search", "browse_webpage"
STOP = "</call_tool>"

TAG = re.compile(r"<(/?)(think|call_tool|tool_output|answer)(\s[^<>]*)?>")
_TOOL_NAME = re.compile(r'name\s*=\s*"([^"]*)"')
THINKING_SWITCHES = ("enable_thinking", "thinking")  # the variables by which chat templates turn reasoning on
_NO_THINKING = "<think>\n\n</think>\n\n"
_TEMPLATES_THINK = re.compile(r"(?:<think>\s*+(?:</think>\s*+)?|</think>\s*+)\Z")
_EMPTY_THINK = re.compile(r"\A\s*+<think>\s*+</think>")
_CALL_THEN_OUTPUT = re.compile(r"(?<=</call_tool>)\s*+<tool_output>")


def as_text(role: str, content: str) -> str:
    """Returns a reply or a tool's result as it stands in a transcript. A result cut from one has its tags already."""
    is_bare_result = role in ("tool", "user") and not content.lstrip().startswith("<tool_output>")
    return f"\n<tool_output>\n{content}\n</tool_output>\n" if is_bare_result else content


def written(message: Message) -> str:
    """Returns a message as it stands in a transcript. Reasoning and calls in a model's own form get our tags."""
    calls = (f'<call_tool name="{call.tool}">{call.argument}{STOP}' for call in message.tool_calls if not call.is_plain)
    text = f"<think>{message.reasoning}</think>" * bool(message.reasoning) + message.content + "".join(calls)
    return as_text(message.role, text)


def joined(response: Sequence[Message]) -> str:
    return "".join(map(written, response))


def in_tags(conversation: Sequence[Message]) -> list[Message]:
    """Returns a conversation whose earlier tool calls and results are written into the assistant's turns.

    Results that end the conversation become a user's turn, so that it is the assistant's turn next.
    """
    if not any(message.tool_calls or message.role == "tool" for message in conversation):
        return list(conversation)
    turns: list[Message] = []
    for number, message in enumerate(conversation):
        text = message.content + "".join(f'<call_tool name="{c.tool}">{c.argument}{STOP}' for c in message.tool_calls)
        role = message.role
        if role == "tool":
            text = as_text(role, TAG.sub(r"< \g<1>\g<2>\g<3>>", text))
            role = "user" if all(later.role == "tool" for later in conversation[number:]) else "assistant"
        if turns and turns[-1].role == role and (role == "assistant" or message.role == "tool"):
            text = turns.pop().content + text
        turns.append(Message(role=role, content=text))
    return turns


def with_calls(response: Sequence[Message]) -> list[Message]:
    """Returns a transcript's messages with each call read from its turn, and each result without its tags."""
    messages = []
    for number, message in enumerate(response):
        if message.role == "tool":
            content = message.content.strip().removeprefix("<tool_output>").removesuffix("</tool_output>").strip()
            messages.append(Message(role="tool", content=content, tool_call_id=f"call_{number // 2}"))
        else:
            calls = [replace(call, id=f"call_{number // 2}")] if (call := call_in(message.content)) else []
            messages.append(Message(role="assistant", content=message.content, tool_calls=calls))
    return messages


def transcript_of(rollout: Rollout) -> str:
    """Returns the whole response, with its reasoning and tool results."""
    return rollout.prompt.opening + joined(rollout.response)


def opening_of(prompt: str) -> str:
    """Returns the `<think>` that some chat templates write for the policy: left open, or closed if thinking is off."""
    found = _TEMPLATES_THINK.search(prompt)
    return found[0] if found else ""


def after_opening(transcript: str, opening: str) -> str:
    """Returns what the policy would have to write, after a template's `opening`, to give a transcript."""
    transcript = joined(as_sampled(transcript)[0])
    reasoning, closed, rest = transcript.partition("</think>")
    if not reasoning.lstrip().startswith("<think>") and not unopened_closer(transcript):
        closed = ""  # the tag is only spoken of
    if "</think>" in opening:
        return rest.lstrip() if closed else transcript
    if opening:
        return transcript.removeprefix("<think>").lstrip()
    return f"<think>{transcript}" if closed and "<think>" not in reasoning else transcript


def after_thinking(response: Sequence[Message], opening: str) -> str:
    """Returns the response without its reasoning. It is empty if the reasoning never ended."""
    opening = _NO_THINKING if "</think>" in opening else opening
    return without_reasoning(opening + joined(response), may_lack_think=False)


def call_in(turn: str) -> ToolCall | None:
    """Returns the call that ends a turn."""
    before, stop, _ = turn.partition(STOP)
    openings = [tag for tag in TAG.finditer(before) if tag[2] == "call_tool" and not tag[1]]
    if not stop or not openings:
        return None
    return ToolCall(tool_named(openings[-1][3] or ""), before[openings[-1].end() :].strip(), is_plain=True)


def split_transcript(transcript: str) -> list[Message]:
    """Cuts a transcript from elsewhere into messages. A `<tool_output>` directly after a call is taken as real."""
    parts, position = [], 0
    while (start := _CALL_THEN_OUTPUT.search(transcript, position)) and (
        closing := transcript.find("</tool_output>", start.end())
    ) >= 0:
        end = closing + len("</tool_output>")
        end += transcript.startswith("\n", end)
        parts += [transcript[position : start.start()], transcript[start.start() : end]]
        position = end
    parts.append(transcript[position:])
    return [
        Message(role="tool" if index % 2 else "assistant", content=part) for index, part in enumerate(parts) if part
    ]


def as_sampled(transcript: str, *, thinks: bool = True) -> tuple[list[Message], str]:
    """Returns a transcript from elsewhere as its messages up to the end token, and the opening that its template wrote.

    The opening is inferred: reasoning that is closed before it is opened was opened by the template.
    """
    messages = []
    for message in split_transcript(transcript if thinks else _EMPTY_THINK.sub("", transcript)):
        text, ended = before_end_token(message.content) if message.role == "assistant" else (message.content, False)
        messages.append(message.model_copy(update={"content": text}))
        if ended:
            break
    closer = unopened_closer(messages[0].content) if messages else None
    return messages, "<think>" if closer and closer[0] == "</think>" else "" if thinks else _NO_THINKING


def tool_named(attributes: str) -> str:
    found = _TOOL_NAME.fullmatch(attributes.strip())
    return found[1] if found else ""
