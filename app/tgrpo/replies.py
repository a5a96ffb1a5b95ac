"""The one reader of judges' replies. It takes what can be read in only one way, and raises ValueError otherwise."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import json_repair

from tgrpo.reasoning import without_reasoning

T = TypeVar("T")
JsonObject = dict[str, Any]
MAX_SLOPPY_CHARS = 64_000  # repair is slow, so only a reply of an ordinary size gets it
_OBJECT_START = re.compile(r"\{(?=\s*+(?:[\"'“]|//|\w++\s*+[:：]))")
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]', re.DOTALL)
_BRACE = re.compile(r"[{}]")
_COMMENT_OR_ESCAPE = re.compile(r"(?<![:\w])//.*|\\u[0-9a-fA-F]{4}")
_VALUE = re.compile(r"\d++(?:\.\d++)?|\btrue\b|\bfalse\b", re.IGNORECASE)


def read_json(reply: str, keys: Sequence[str], read: Callable[[JsonObject], T]) -> T:
    """Returns what `read` makes of the JSON object in a reply that has one of `keys`. Its keys are in lower case.

    Reasoning, prose and code fences are passed over. If several objects have such a key, they must all agree.
    """
    readings = [read(found) for found in _objects_with(reply, keys)]
    if not readings:
        raise ValueError(f'no JSON object with "{keys[0]}"')
    if any(reading != readings[0] for reading in readings):
        raise ValueError(f'several JSON objects with "{keys[0]}" that disagree')
    return readings[0]


def number_from(value: object) -> float:
    """Returns a finite number that may have been quoted."""
    with suppress(OverflowError, ValueError):
        if type(value) in (int, float, str) and math.isfinite(number := float(value)):  # type: ignore[arg-type]
            return number
    raise ValueError(f"{str(value)[:40]!r} where a number belongs")


def truth_from(value: object) -> bool:
    """Returns true or false, which may have been quoted or written as yes or no."""
    if (word := str(value).strip().lower()) not in ("true", "yes", "false", "no"):
        raise ValueError("neither true nor false")
    return word in ("true", "yes")


def list_from(value: object) -> list[Any]:
    """Returns a list, where a model may have left the brackets off a single item."""
    return value if isinstance(value, list) else [] if value is None else [value]


def words_from(value: object) -> str:
    """Returns a label's words in lower case, without the numbering, punctuation or Markdown around them."""
    return " ".join(re.findall("[a-z]+", str(value).lower()))


def scores_from(numbered: Iterable[tuple[object, object]], count: int, top: float, items: str) -> list[float]:
    """Returns scores in the order of their numbers. Each number from 1 to `count` needs one score from 0 to `top`."""
    pairs = sorted((number_from(number), number_from(score)) for number, score in numbered)
    if [number for number, _ in pairs] != list(range(1, count + 1)) or not all(0 <= s <= top for _, s in pairs):
        raise ValueError(f"no single score from 0 to {top} for each of {count} {items}")
    return [score for _, score in pairs]


def text_block(reply: str) -> str:
    """Returns what a model wrote between <text> and </text>, which may be nothing."""
    said = reply if reply.lstrip().startswith("<text>") else without_reasoning(reply)
    text, closed, _ = said.partition("<text>")[2].rpartition("</text>")
    if not closed:
        raise ValueError("no <text> block")
    return text.strip()


def _objects_with(reply: str, keys: Sequence[str]) -> list[JsonObject]:
    with suppress(json.JSONDecodeError, RecursionError):  # in a reply of JSON alone, a reasoning tag is only text
        return list(_outermost(json.loads(reply, strict=False, object_pairs_hook=_object_from), keys))
    said = without_reasoning(reply)
    key = re.compile(rf"\b(?:{'|'.join(keys)})[\"'”]?\s*+[:：]", re.IGNORECASE)
    if key.match(said.lstrip("\"'")):
        said = f"{{{said}}}"
    try:
        spans = [span for span in _spans(said, _STRING_OR_BRACE) if key.search(span)]
        if not spans or not all(span.endswith("}") for span in spans):  # a stray quote may have hidden a brace
            spans = [span for span in _spans(said, _BRACE) if key.search(span)]
        if not all(span.endswith(("}", "]")) for span in spans):
            raise ValueError("JSON that breaks off")
        return [found for span in dict.fromkeys(spans) for found in _outermost(_parsed(span), keys)]
    except RecursionError:
        raise ValueError("JSON that is nested too deeply") from None


def _spans(text: str, marks: re.Pattern[str]) -> Iterator[str]:
    """Yields each stretch from a brace that opens an object to the one that closes it, or else to the end."""
    position = 0
    while start := _OBJECT_START.search(text, position):
        depth, position = 0, len(text)
        for mark in marks.finditer(text, start.start()):
            depth += (mark[0] == "{") - (mark[0] == "}")
            if not depth:
                position = mark.end()
                break
        yield text[start.start() : position].rstrip("` \n")


def _parsed(span: str) -> object:
    with suppress(json.JSONDecodeError):
        return json.loads(span, strict=False, object_pairs_hook=_object_from)
    if len(span) > MAX_SLOPPY_CHARS:
        raise ValueError("JSON that is too long to repair")
    try:
        repaired = json.dumps(json_repair.loads(span, skip_json_loads=True), ensure_ascii=False)
    except Exception:  # some texts trip the library's own assertions
        raise ValueError("JSON that cannot be repaired") from None
    # Repair drops what it cannot place, and would make "1 or 2" a plain 1.
    if len(_VALUE.findall(repaired)) < len(_VALUE.findall(_COMMENT_OR_ESCAPE.sub("", span))):
        raise ValueError("JSON that can be read in more than one way")
    return json.loads(repaired, object_pairs_hook=_object_from)


def _object_from(pairs: list[tuple[str, Any]]) -> JsonObject:
    found: JsonObject = {}
    for key, given in pairs:
        value = given.encode(errors="replace").decode() if isinstance(given, str) else given  # half a surrogate pair
        if found.setdefault(key.strip().lower(), value) not in (value,):
            raise ValueError(f"two different values for {key[:40]!r}")
    return found


def _outermost(value: object, keys: Sequence[str]) -> Iterator[JsonObject]:
    if isinstance(value, dict) and any(key in value for key in keys):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _outermost(inner, keys)
