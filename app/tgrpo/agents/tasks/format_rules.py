"""The format rules of the research task, and how its answer is read.

Only what the policy wrote is read, and only the protocol's four tags are tags: `List<String>` is text.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tgrpo.core.records import Entry, Message
from tgrpo.models.tags import BROWSE, SEARCH, TAG, tool_named


@dataclass(frozen=True)
class _Piece:
    kind: Literal["open", "close", "text", "result"]
    value: str = ""  # a tag's name, or the text
    attributes: str = ""


def read_entry(response: Sequence[Message], opening: str = "", tools: Sequence[str] = (SEARCH, BROWSE)) -> Entry:
    """Returns a response's answer and format. Where the template has turned thinking off, none is asked for."""
    thinks = "</think>" not in opening
    pieces = list(_pieces([Message(role="assistant", content=opening * thinks), *response]))
    return Entry(answer=_answer(pieces), format=_broken_rule(pieces, tools, thinks=thinks) or "ok")


def _pieces(response: Sequence[Message]) -> Iterator[_Piece]:
    """Yields tags, tool results and non-blank text, in order."""
    for message in response:
        if message.role == "tool":
            yield _Piece("result")
            continue
        position = 0
        for tag in TAG.finditer(message.content):
            if text := message.content[position : tag.start()].strip():
                yield _Piece("text", text)
            yield _Piece("close" if tag[1] else "open", tag[2], (tag[3] or "").strip())
            position = tag.end()
        if text := message.content[position:].strip():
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
                    letter = {tool: "B" if tool == BROWSE else "S" for tool in tools}.get(tool_named(attributes))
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
