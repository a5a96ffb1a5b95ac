"""Finding JSON objects in a model's prose, and parsing them even if they are sloppy."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import json_repair

from tgrpo.core.text import valid_text

JsonObject = dict[str, Any]
Span = tuple[int, int]
MAX_SLOPPY_CHARS = 64_000  # repair is slow, so only a reply of an ordinary size gets it
_OBJECT_START = re.compile(r"\{(?=\s*+(?:[\"'“]|//|\w++\s*+[:：]))")
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]', re.DOTALL)
_BRACE = re.compile(r"[{}]")
_COMMENT_OR_ESCAPE = re.compile(r"(?<![:\w])//.*|\\u[0-9a-fA-F]{4}")
_TWO_LISTS = re.compile(r"\]\s*+\[")
_VALUE = re.compile(r"\d++(?:\.\d++)?|\btrue\b|\bfalse\b", re.IGNORECASE)


def key_pattern(keys: Sequence[str]) -> re.Pattern[str]:
    """Returns a pattern for any of the keys and its colon, however the key is quoted."""
    return re.compile(rf"\b(?:{'|'.join(keys)})\\*+[\"'”]?\s*+[:：]", re.IGNORECASE)


def spans_with(key: re.Pattern[str], text: str, start: int, end: int) -> list[Span]:
    """Returns where the objects are that hold a key."""
    spans = [span for span in _spans(text, start, end, _STRING_OR_BRACE) if key.search(text, *span)]
    if not spans or not all(text.endswith("}", *span) for span in spans):  # a stray quote may have hidden a brace
        spans = [span for span in _spans(text, start, end, _BRACE) if key.search(text, *span)]
    return spans


def _spans(text: str, position: int, end: int, marks: re.Pattern[str]) -> Iterator[Span]:
    """Yields each stretch from a brace that opens an object to the one that closes it, or else to the end."""
    while opening := _OBJECT_START.search(text, position, end):
        depth, start, position = 0, opening.start(), end
        for mark in marks.finditer(text, start, end):
            depth += (mark[0] == "{") - (mark[0] == "}")
            if not depth:
                position = mark.end()
                break
        yield start, start + len(text[start:position].rstrip("` \n"))


def valid_json(text: str) -> object:
    """Returns the value of a text that needs no repair, with its keys in lower case, or else None."""
    with suppress(json.JSONDecodeError):
        return json.loads(text, strict=False, object_pairs_hook=_object_from)
    return None


def with_braces(text: str, first_key: re.Match[str]) -> str:
    """Returns an object whose braces were left off. What follows its first value must not run into that value."""
    marks, whole = _STRING_OR_BRACE.sub(lambda mark: mark[0] if len(mark[0]) == 1 else "", text), f"{{{text}}}"
    is_whole = marks.count("[") == marks.count("]") and marks.count("{") == marks.count("}")
    with suppress(json.JSONDecodeError):
        first, _ = json.JSONDecoder(object_pairs_hook=_object_from).raw_decode(text[first_key.end() :].lstrip())
        parsed = valid_json(whole) or repaired_json(whole)
        is_whole = is_whole and isinstance(parsed, dict) and first in list(parsed.values())[:1]
    if not is_whole:
        raise ValueError("JSON that can be read in more than one way")
    return whole


def repaired_json(text: str) -> object:
    if not text.endswith(("}", "]")):
        raise ValueError("JSON that breaks off")
    if len(text) > MAX_SLOPPY_CHARS:
        raise ValueError("JSON that is too long to repair")
    try:
        repaired = json.dumps(json_repair.loads(text, skip_json_loads=True), ensure_ascii=False)
    except Exception:  # some texts trip the library's own assertions
        raise ValueError("JSON that cannot be repaired") from None
    # Repair drops what it cannot place, and would make "1 or 2" a plain 1. It would make "[1] [2]" one list.
    dropped = len(_VALUE.findall(repaired)) < len(_VALUE.findall(_COMMENT_OR_ESCAPE.sub("", text)))
    if dropped or _TWO_LISTS.search(_STRING_OR_BRACE.sub("_", text)):
        raise ValueError("JSON that can be read in more than one way")
    return valid_json(repaired)


def _object_from(pairs: list[tuple[str, Any]]) -> JsonObject:
    found: JsonObject = {}
    for key, given in pairs:
        value = valid_text(given) if isinstance(given, str) else given
        if found.setdefault(key.strip().lower(), value) not in (value,):
            raise ValueError(f"two different values for {key[:40]!r}")
    return found


def outermost(value: object, keys: Sequence[str], under: str = "") -> Iterator[tuple[JsonObject, str]]:
    """Yields the outermost objects that have one of the keys, each with the name of the field that holds it."""
    if isinstance(value, dict) and any(key in value for key in keys):
        yield value, under
    elif isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else ((under, item) for item in value):
            yield from outermost(inner, keys, name)


def outermost_key(key: re.Pattern[str], text: str, span: Span) -> int | None:
    """Returns where valid JSON has a key at its least depth. A key that stands inside a string is none."""
    depth, places = 0, []
    for mark in _STRING_OR_BRACE.finditer(text, *span):
        depth += (mark[0] == "{") - (mark[0] == "}")
        if (found := key.match(text, mark.start() + 1)) and found.end() > mark.end():
            places.append((depth, found.start()))
    return min(places)[1] if places else None
