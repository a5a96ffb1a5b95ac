"""Finding the judge's own verdict in a reply: past its reasoning, and never in a quotation.

All verdicts after the reasoning must agree. One that the material does not hold is the judge's. One that it does hold
counts only if the judge asserts it, and if nothing else in the reply could be the judge's real verdict.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from tgrpo.models.reasoning import CLOSER, before_end_token, closer_awaited
from tgrpo.models.replies.objects import (
    JsonObject,
    Span,
    key_pattern,
    outermost,
    outermost_key,
    repaired_json,
    spans_with,
    valid_json,
    with_braces,
)
from tgrpo.models.replies.quotations import VERDICT_NAME, Quotations, end_of_words, words_in

T = TypeVar("T")
_QUOTED = "a verdict that may be a quotation of what it was shown"
_FENCED = re.compile(r"\s*+(?:```[a-zA-Z]*+\s*+)?")
_HOLDS_A_VERDICT = re.compile(rf"|data|response|answer|{VERDICT_NAME}")
_NUMBER_AS_KEY = re.compile(r"\d[\"'”]?\s*+[:：]")
_TEXT_TAG = re.compile(r"</?text>")
_MOST_WEIGHED = 12  # verdicts that may be quoted, or lines at either end of a reply


@dataclass(frozen=True)
class Forms(Generic[T]):
    """The forms in which a verdict is accepted. Each function raises ValueError for what it cannot use."""

    keys: Sequence[str]  # a JSON object with one of these
    read: Callable[[JsonObject], T]  # gets its keys in lower case
    plain: Callable[[str], T] | None = None  # reads a reply that is a verdict and nothing else, such as a bare label
    line: re.Pattern[str] | None = None  # a line of its own, whose first group is the first key's value
    keyless: bool = False  # the first key's value will do alone, if its items are numbered


@dataclass(frozen=True)
class _Found(Generic[T]):
    reading: T
    span: Span
    cores: tuple[Span, ...]  # each key with its value: what even a partial quotation would hold
    key_at: int | None = None
    is_clear: bool = True  # no quotation within it or around it can have shaped its structure


def read_json(reply: str, keys: Sequence[str], read: Callable[[JsonObject], T]) -> T:
    """Returns what `read` makes of the judge's JSON object that has one of `keys`."""
    return read_reply(reply, Forms(keys, read))[0]


def read_reply(reply: str, forms: Forms[T]) -> tuple[T, int | None]:
    """Returns the judge's verdict, and where its key stands in the reply if that is certain.

    Quotations are known only in a `ReplyText`, which is what `Chat.ask` gives.
    """
    try:
        return _Reader(reply, forms).verdict()
    except RecursionError:
        raise ValueError("JSON that is nested too deeply") from None


def text_block(reply: str) -> str:
    """Returns what a model wrote between <text> and </text>, which may be nothing."""
    quotations = Quotations(reply)
    floor = _after_opened_reasoning(reply)
    if not reply[floor:].lstrip().startswith("<text>"):
        floor, _ = _reasoning_ends(reply, floor, quotations)
    start, close = reply.find("<text>", floor), reply.rfind("</text>")
    if not 0 <= start < close:
        raise ValueError("no <text> block")
    inside, end = start + len("<text>"), close + len("</text>")
    if quotations.may_quote_tag("<text>") or quotations.may_quote_tag("</text>"):
        inner = (tag.start() for tag in _TEXT_TAG.finditer(reply, inside, close))
        runs_on = all(quotations.may_quote(at, end_of_words(reply, at, close, 3)) for at in inner)
        if not runs_on or not quotations.is_asserted(floor, start, end_of_words(reply, start, close, 2), end):
            raise ValueError("a <text> block that may be a quotation of what it was shown")
    return reply[inside:close].strip()


def _after_opened_reasoning(reply: str) -> int:
    """Returns the earliest place at which reasoning that the reply opens can have ended."""
    if not (awaited := closer_awaited(reply)):
        return 0
    if not (closer := awaited.search(reply)):
        raise ValueError("reasoning that never ends, and so no verdict")
    return closer.end()


def _reasoning_ends(reply: str, floor: int, quotations: Quotations) -> tuple[int, int]:
    """Returns the earliest and the latest end of the reasoning. They differ where a closing tag may be a quotation."""
    closers = [*CLOSER.finditer(reply, floor), *(closer_awaited(reply) or CLOSER).finditer(reply, floor)]
    quotable = {tag for tag in {closer[0] for closer in closers} if quotations.may_quote_tag(tag)}
    earliest = max((closer.end() for closer in closers if closer[0] not in quotable), default=floor)
    latest = max((closer.end() for closer in closers), default=floor)
    if closer_awaited(reply, latest):
        raise ValueError("reasoning that never ends, and so no verdict")
    return earliest, latest


class _Reader(Generic[T]):
    def __init__(self, reply: str, forms: Forms[T]) -> None:
        self._reply, self._forms, self._key, self._quotations = reply, forms, key_pattern(forms.keys), Quotations(reply)

    def verdict(self) -> tuple[T, int | None]:
        floor = said = _after_opened_reasoning(self._reply)
        if not (found := self._alone(floor)):  # in JSON alone, a reasoning tag is only text
            floor, said = _reasoning_ends(self._reply, floor, self._quotations)
            found = self.verdicts_from(said)
        elif all(each.is_clear for each in found):
            return self._agreed(found), found[0].key_at
        reading = self._agreed(found)
        if own := [each for each in found if not any(self._quotations.may_quote(*core) for core in each.cores)]:
            return reading, own[0].key_at
        asserted = [
            each
            for each in found[-_MOST_WEIGHED:]
            if each.is_clear and self._quotations.is_asserted(floor, each.span[0], each.cores[0][1], each.span[1])
        ]
        earlier = self._within_prose(floor, said)  # these are drafts, unless the closing tag is a quotation
        rivals = [each.reading for each in earlier if not self._quotations.is_draft(*each.span)]
        if not asserted or any(rival != reading for rival in (*rivals, *self._beside(floor, [*earlier, *found]))):
            raise ValueError(_QUOTED)
        return reading, asserted[0].key_at if len(asserted) == 1 and not rivals else None

    def verdicts_from(self, start: int) -> list[_Found[T]]:
        return self._alone(start) or self._within_prose(start, len(self._reply)) or self._plain(start)

    def _agreed(self, found: Sequence[_Found[T]]) -> T:
        if any(each.reading != found[0].reading for each in found):
            raise ValueError(f'several JSON objects with "{self._forms.keys[0]}" that disagree')
        return found[0].reading

    def _unfenced(self, start: int) -> Span:
        opening = _FENCED.match(self._reply, start)
        start = opening.end() if opening else start
        return start, start + len(before_end_token(self._reply[start:])[0].rstrip("` \t\r\n"))

    def _alone(self, start: int) -> list[_Found[T]]:
        """Returns the verdicts in the rest of the reply, if that is valid JSON and nothing else."""
        start = self._unfenced(start)[0]
        text = self._reply[start:].rstrip("` \t\r\n")
        return self._in_json(text, (start, start + len(text))) if isinstance(valid_json(text), dict | list) else []

    def _plain(self, start: int) -> list[_Found[T]]:
        span = self._unfenced(start)
        if not self._forms.plain or not self._reply[slice(*span)] or "{" in self._reply[start:]:
            raise ValueError(f'no JSON object with "{self._forms.keys[0]}"')
        return [_Found(self._forms.plain(self._reply[slice(*span)]), span, (span,))]

    def _within_prose(self, start: int, end: int) -> list[_Found[T]]:
        reply, forms = self._reply, self._forms
        found = [
            _Found(forms.read({forms.keys[0]: line[1]}), span, ((span[0], start + line.end(1)),))
            for line in (forms.line.finditer(reply[start:end]) if forms.line else ())
            for span in [(start + line.start(), start + line.end())]
        ]
        text = reply[start:end].strip()
        if not found and (key := self._key.match(text, int(text.startswith(('"', "'"))))):  # the braces were left off
            begins = reply.index(text, start)
            return self._in_json(with_braces(text, key), (begins, begins + len(text)))
        spans = spans_with(self._key, reply, start, end)
        found += [each for span in spans for each in self._in_json(reply[slice(*span)], span)]
        for span in spans_with(_NUMBER_AS_KEY, reply, start, end) if forms.keyless else ():
            with suppress(ValueError):
                found += [] if self._key.search(reply, *span) else self._in_json(reply[slice(*span)], span)
        return sorted(found, key=lambda each: each.span)

    def _in_json(self, text: str, span: Span) -> list[_Found[T]]:
        reply, forms = self._reply, self._forms
        value = valid_json(text)
        is_valid, value = value is not None, repaired_json(text) if value is None else value
        keys, found = list(self._key.finditer(reply, *span)), []
        for verdict, under in outermost(value, forms.keys):
            size = min(_size(verdict[key]) for key in forms.keys if key in verdict)
            size = size if is_valid or len(keys) == 1 else 0  # repair may have joined two verdicts
            cores = tuple((key.start(), end_of_words(reply, key.end(), span[1], size)) for key in keys[:_MOST_WEIGHED])
            is_clear = (is_valid or len(keys) == 1) and bool(_HOLDS_A_VERDICT.fullmatch(under))
            key_at = keys[0].start() if len(keys) == 1 else outermost_key(self._key, reply, span) if is_valid else None
            ends = span[1]
            if cores and not is_valid and not reply.endswith("}", *span):  # no brace shows where it ends
                ends = len(reply) - len(reply[cores[0][1] :].lstrip("\"'”]"))
            found.append(_Found(forms.read(verdict), (span[0], ends), cores or (span,), key_at, is_clear))
        if not found and forms.keyless:
            with suppress(ValueError):
                found.append(_Found(forms.read({forms.keys[0]: value}), span, (span,)))
        return found

    def _beside(self, floor: int, found: Sequence[_Found[T]]) -> Iterator[T]:
        """Yields plain verdicts with which the reply begins or ends, around those that were found."""
        edges = [floor, *(edge for each in found for edge in each.span), len(self._reply)]
        between = (self._reply[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        rest = CLOSER.sub("\n", "\n".join(between))
        if re.search(rf"[\"'“{{,]\s*+(?:{self._key.pattern})(?=\s*+[\[{{\"'\d]|\s*+(?:true|false))", rest, re.I):
            raise ValueError(_QUOTED)  # what is left of a verdict that a quotation broke apart
        lines = [line.strip() for line in rest.splitlines() if line.strip("` \t")]
        for count in range(1, min(len(lines), _MOST_WEIGHED) + 1):
            for text in map("\n".join, (lines[:count], lines[-count:])):
                with suppress(ValueError):
                    yield from (each.reading for each in _Reader(text, self._forms).verdicts_from(0))


def _size(value: object) -> int:
    """Returns how many words and numbers a value is written with."""
    text = json.dumps(value, ensure_ascii=False)
    return len(words_in(text, 0, len(text)))
