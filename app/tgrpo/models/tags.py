"""The search agent's protocol: reading calls and answers, and the format rules.

Only what the policy wrote is read, and only the protocol's four tags are tags: `List<String>` is text.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from tgrpo.core.records import Entry, Segment, ToolCall
from tgrpo.models.reasoning import before_end_token, unopened_closer, without_reasoning

SEARCH, BROWSE = "google_search", "browse_webpage"
STOP = "</call_tool>"

_TAG = re.compile(r"<(/?)(think|call_tool|tool_output|answer)(\s[^<>]*)?>")
_TOOL_NAME = re.compile(r'name\s*=\s*"([^"]*)"')
THINKING_SWITCHES = ("enable_thinking", "thinking")  # the variables by which chat templates turn reasoning on
_NO_THINKING = "<think>\n\n</think>\n\n"
_TEMPLATES_THINK = re.compile(r"(?:<think>\s*+(?:</think>\s*+)?|</think>\s*+)\Z")
_EMPTY_THINK = re.compile(r"\A\s*+<think>\s*+</think>")
_CALL_THEN_OUTPUT = re.compile(r"(?<=</call_tool>)\s*+<tool_output>")


@dataclass(frozen=True)
class _Piece:
    kind: Literal["open", "close", "text", "result"]
    value: str = ""  # a tag's name, or the text
    attributes: str = ""


def opening_of(prompt: str) -> str:
    """Returns the `<think>` that some chat templates write for the policy: left open, or closed if thinking is off."""
    found = _TEMPLATES_THINK.search(prompt)
    return found[0] if found else ""


def after_opening(transcript: str, opening: str) -> str:
    """Returns what the policy would have to write, after a template's `opening`, to give a transcript."""
    transcript = "".join(segment.text for segment in as_sampled(transcript)[0])
    reasoning, closed, rest = transcript.partition("</think>")
    if not reasoning.lstrip().startswith("<think>") and not unopened_closer(transcript):
        closed = ""  # the tag is only spoken of
    if "</think>" in opening:
        return rest.lstrip() if closed else transcript
    if opening:
        return transcript.removeprefix("<think>").lstrip()
    return f"<think>{transcript}" if closed and "<think>" not in reasoning else transcript


def after_thinking(segments: Sequence[Segment], opening: str) -> str:
    """Returns the response without its reasoning. It is empty if the reasoning never ended."""
    opening = _NO_THINKING if "</think>" in opening else opening
    return without_reasoning(opening + "".join(segment.text for segment in segments), may_lack_think=False)


def answered_calls(segments: Sequence[Segment]) -> int:
    """Counts the well-formed calls that a result followed."""
    turns = (turn for turn, after in pairwise(segments) if turn.author == "policy" and after.author == "tool")
    return sum(bool((call := call_in(turn.text)) and call.tool and call.argument) for turn in turns)


def call_in(turn: str) -> ToolCall | None:
    """Returns the call that ends a turn."""
    before, stop, _ = turn.partition(STOP)
    openings = [tag for tag in _TAG.finditer(before) if tag[2] == "call_tool" and not tag[1]]
    if not stop or not openings:
        return None
    return ToolCall(_tool_named(openings[-1][3] or ""), before[openings[-1].end() :].strip())


def split_transcript(transcript: str) -> list[Segment]:
    """Cuts a transcript from elsewhere into segments. A `<tool_output>` directly after a call is taken as real."""
    parts, position = [], 0
    while (start := _CALL_THEN_OUTPUT.search(transcript, position)) and (
        closing := transcript.find("</tool_output>", start.end())
    ) >= 0:
        end = closing + len("</tool_output>")
        end += transcript.startswith("\n", end)
        parts += [transcript[position : start.start()], transcript[start.start() : end]]
        position = end
    parts.append(transcript[position:])
    return [Segment(author="tool" if index % 2 else "policy", text=part) for index, part in enumerate(parts) if part]


def as_sampled(transcript: str, *, thinks: bool = True) -> tuple[list[Segment], str]:
    """Returns a transcript from elsewhere as its segments up to the end token, and the opening that its template wrote.

    The opening is inferred: reasoning that is closed before it is opened was opened by the template.
    """
    segments = []
    for segment in split_transcript(transcript if thinks else _EMPTY_THINK.sub("", transcript)):
        text, ended = before_end_token(segment.text) if segment.author == "policy" else (segment.text, False)
        segments.append(segment.model_copy(update={"text": text}))
        if ended:
            break
    closer = unopened_closer(segments[0].text) if segments else None
    return segments, "<think>" if closer and closer[0] == "</think>" else "" if thinks else _NO_THINKING


def read_entry(segments: Sequence[Segment], opening: str = "", tools: Sequence[str] = (SEARCH, BROWSE)) -> Entry:
    """Returns a response's answer and format. Where the template has turned thinking off, none is asked for."""
    thinks = "</think>" not in opening
    pieces = list(_pieces([Segment(author="policy", text=opening * thinks), *segments]))
    return Entry(answer=_answer(pieces), format=_broken_rule(pieces, tools, thinks=thinks) or "ok")


def _tool_named(attributes: str) -> str:
    found = _TOOL_NAME.fullmatch(attributes.strip())
    return found[1] if found else ""


def _pieces(segments: Sequence[Segment]) -> Iterator[_Piece]:
    """Yields tags, tool results and non-blank text, in order."""
    for segment in segments:
        if segment.author == "tool":
            yield _Piece("result")
            continue
        position = 0
        for tag in _TAG.finditer(segment.text):
            if text := segment.text[position : tag.start()].strip():
                yield _Piece("text", text)
            yield _Piece("close" if tag[1] else "open", tag[2], (tag[3] or "").strip())
            position = tag.end()
        if text := segment.text[position:].strip():
            yield _Piece("text", text)


def _answer(pieces: Sequence[_Piece]) -> str:
    """Returns the one non-empty answer block, if nothing follows it."""
    tags = [piece for piece in pieces if piece.kind in ("open", "close") and piece.value == "answer"]
    match pieces[-3:]:
        case [_Piece("open", "answer", ""), _Piece("text", text), _Piece("close", "answer", "")] if len(tags) == 2:
            return text
    return ""


def _broken_rule(pieces: Sequence[_Piece], tools: Sequence[str], *, thinks: bool) -> str | None:
    """Returns the first format rule that is broken. Any tool but the page reader counts as a search."""
    if any(piece.kind != "text" and piece.value == "tool_output" for piece in pieces):
        return "forged_tool_output"
    shape = ""  # a letter for each block: Think, Search, Browse, Result, Answer
    index = 0
    while index < len(pieces):
        match pieces[index : index + 3]:
            case [_Piece("result"), *_]:
                shape, index = shape + "R", index + 1
            case [_Piece("text"), *_]:
                return "text_outside_tags"
            case [_Piece("open", name), _Piece("close", closed), *_] if name == closed:
                return "empty_block"
            case [_Piece("open", name, attributes), _Piece("text"), _Piece("close", closed, "")] if name == closed:
                if name == "call_tool":
                    letter = {tool: "B" if tool == BROWSE else "S" for tool in tools}.get(_tool_named(attributes))
                else:
                    letter = None if attributes else name[0].upper()
                if letter is None:
                    return "bad_call" if name == "call_tool" else "broken_tags"
                shape, index = shape + letter, index + 3
            case _:
                return "broken_tags"
    if "A" not in shape:
        return "no_answer"
    if "S" not in shape:
        return "no_search"
    return None if re.fullmatch(r"TSRT([SB]RT)*A" if thinks else r"T?SRT?([SB]RT?)*A", shape) else "wrong_order"
