"""Telling a judge's own words from its quotations of the material that it was shown.

The material alone cannot settle it, since an answer may hold the very verdict that the judge gives. So the material
shows what could be a quotation, and the judge's words around it show whether it is one. Those words must be known to
announce a verdict: a wording that is not known here costs another call, and never gives a wrong verdict.
"""

import html
import re
import unicodedata
from bisect import bisect_left
from functools import cached_property
from itertools import islice

from tgrpo.models.reasoning import CLOSER

WORD = re.compile(r"\\++(?:u[0-9a-fA-F]{4}|[nrt])|(\d++(?:\.\d++)?(?:[eE][-+]?\d++)?|[^\W\d_]++)")
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|[nrt])")
_ELLIPSIS = re.compile(r"\.\.\.|…")
_NEARBY = 300  # characters before and after a verdict that show how it is meant

VERDICT_NAME = (
    r"(?:verdict|decision|conclusion|judge?ment|evaluation|assessment|result|output|json|choice|winner|score|scoring"
    r"|grade|grading|rating|final[ _]\w+)s?"
)
_FILLER = (
    r"(?:here|below|is|are|s|the|an?|in|as|and|of|for|follows|will|would|be|final|requested|required|format|object"
    rf"|two|both|each|answers|rubrics?|then|so|therefore|thus|hence|overall|again|finally|{VERDICT_NAME})"
)
_ANNOUNCEMENT = re.compile(  # the last clause before a verdict that is the judge's own
    rf"(?:(?:^|[.!?,;:\n]|\bso\b)[\W_]*+(?:{_FILLER}\W++)*"
    rf"(?:{VERDICT_NAME}|so|therefore|thus|hence|overall|again|finally|here (?:it is|you go))"
    rf"|\b(?:my|our)\W++(?:final\W++)?(?:{VERDICT_NAME}|answer|reply|response|pick|vote)"
    r"|\b(?:I|we)(?:\W++(?:will|would|ll|d|must|therefore))?"
    r"\W++(?:choose|pick|select|prefer|conclude|decide|think|say|answer|give|go with|vote|rate|score|grade)"
    r"|\b(?:better|best|stronger|superior|wins|more \w++)(?:\W++(?:one|answer|overall))?(?=\s*+[:—–-]))"
    rf"(?:\W++{_FILLER}\b)*+[\s:*_,—–=>-]*+\Z",
    re.IGNORECASE,
)
_REPORTING = (
    r"\b(?:says?|said|saying|writes?|wrote|reads?|states?|contains?|includes?|claims?|adds|outputs|(?:ends|begins) with"
    r"|quot\w++(?: \w++){0,2}|verbatim|below|the following)"
)
_INTRODUCES_A_QUOTATION = re.compile(rf"{_REPORTING}\W*+\Z", re.IGNORECASE)
_OPENS_A_QUOTATION = re.compile(r"[:：“「]|\s[\"'‘>]|\.\.\.|…")
_BACKTICK = re.compile(r"(?<!`)`(?!`)")
_POINTS_BACK = re.compile(
    r"^\W*+(?:that|this|the above|so)\b[^.\n]{0,60}?"
    rf"(?:{_REPORTING}\W*?(?:[.,;\n]|\Z)|\b(?:is|was|comes) (?:(?:all|only|just|of|from) )*+(?:answer|the answer))",
    re.IGNORECASE | re.MULTILINE,
)
_WRAPPING = re.compile(
    r"```[a-z]*+|[`*]|</?(?:answer|json|result|verdict|output|response)>|<\|\w++\|>|\\boxed\{", re.IGNORECASE
)
_SENTENCE_ENDED = re.compile(r"(?:\A|(?<!\.\.)[.!?。！？][)\"”]?|\}|[^\s:：,][ \t]*+\r?\n)\s*+\Z")
_SENTENCE_IS_OVER = re.compile(
    r"[\]} \t]*+(?:\Z|[\r\n.。{]|//|[\s(—–-]*+[A-Z]|[\s,(—–-]*+(?:because|since|as|is my)\b"
    r"|,\s*+[\"']?\w++[\"']?:)"
)
_DOUBT_BEFORE = re.compile(r"\b(?:maybe|perhaps|either|or|(?:guess|draft)(?: is)?)\W*+\Z", re.IGNORECASE)
_DOUBT_AFTER = re.compile(r"\?|,? or\b")


class ReplyText(str):
    """A reply's text, which knows the material that the model was shown and so may have quoted."""

    material: str

    def __new__(cls, text: str, material: str = "") -> "ReplyText":
        self = super().__new__(cls, text)
        self.material = material
        return self


def _unescaped(text: str) -> str:
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", html.unescape(text))
    return unicodedata.normalize("NFKC", text).casefold()


def _letters(text: str) -> str:
    """Returns what a quotation keeps of a text when its spaces, quotes, brackets or escapes change."""
    return re.sub(r"[\W_]+", "", _unescaped(text))


def words_in(text: str, start: int, end: int) -> list[re.Match[str]]:
    return [word for word in WORD.finditer(text, start, end) if word[1]]


def end_of_words(text: str, start: int, end: int, count: int) -> int:
    """Returns where so many words and numbers end."""
    words = (word for word in WORD.finditer(text, start, end) if word[1])
    return max((word.end() for word in islice(words, count)), default=start)


class Quotations:
    """What in one reply may be quoted, and what is. Places are indices into the reply."""

    def __init__(self, reply: str) -> None:
        self._reply, self._material = reply, reply.material if isinstance(reply, ReplyText) else ""

    @cached_property
    def _material_letters(self) -> str:
        return _letters(self._material)

    @cached_property
    def _material_marks(self) -> str:
        return re.sub(r"[\s\\]+", "", _unescaped(self._material))

    def may_quote_tag(self, tag: str) -> bool:
        return "".join(_unescaped(tag).split()) in self._material_marks

    def may_quote(self, start: int, end: int) -> bool:
        """Returns whether the material holds this stretch of the reply, but for what an ellipsis leaves out."""
        pieces = _ELLIPSIS.split(self._reply[start:end])
        return bool(self._material) and all(_letters(piece) in self._material_letters for piece in pieces)

    def is_draft(self, start: int, end: int) -> bool:
        """Returns whether the judge only weighs a verdict, as in "Maybe this?"."""
        before = _DOUBT_BEFORE.search(self._reply, max(start - 30, 0), start)
        return bool(before or _DOUBT_AFTER.match(self._reply, end))

    def is_asserted(self, floor: int, start: int, copied_to: int, end: int) -> bool:
        """Returns whether the judge gives a stretch as its own, although the material holds it up to `copied_to`.

        It must stand as a sentence of its own or be announced, and must not end a longer quotation.
        The judge's reasoning is known to be over at `floor`.
        """
        closed = max((closer.end() for closer in CLOSER.finditer(self._reply, floor, start)), default=floor)
        before = _WRAPPING.sub("", self._reply[max(closed, start - _NEARBY) : start]).rstrip("[ ")
        after = _WRAPPING.sub("", self._reply[end:])
        ticks = (len(_BACKTICK.findall(self._reply, *side)) for side in ((floor, start), (end, len(self._reply))))
        in_longer_code = any(count % 2 for count in ticks) and not self._reply.startswith("`", end)
        stands = _SENTENCE_ENDED.search(before) and not _INTRODUCES_A_QUOTATION.search(before)
        return bool(
            (stands or _ANNOUNCEMENT.search(before))
            and not in_longer_code
            and _SENTENCE_IS_OVER.match(after)
            and not _POINTS_BACK.search(after[:_NEARBY])
            and not self._ends_a_quotation(floor, closed, start, copied_to)
        )

    def _ends_a_quotation(self, floor: int, closed: int, start: int, copied_to: int) -> bool:
        """Follows the copied text back to where it begins, and returns whether a quotation begins there."""
        untagged = CLOSER.sub(lambda closer: " " * len(closer[0]), self._reply[:start])
        words = words_in(untagged, floor, start)
        first = bisect_left(words, True, key=lambda word: self.may_quote(word.start(), copied_to))
        begins = words[first].start() if first < len(words) else start
        if not first and words and self.may_quote(floor, len(self._reply)):  # the material foresaw the whole reply
            return False
        gap = untagged[words[first - 1].end() if first else floor : begins]
        lead = untagged[max(floor, begins - _NEARBY) : begins]
        introduced = _OPENS_A_QUOTATION.search(gap if first else f" {gap}") or _INTRODUCES_A_QUOTATION.search(lead)
        if introduced and not _ANNOUNCEMENT.search(_WRAPPING.sub("", lead).rstrip("[ ")):
            return True
        # Text that is pasted with no introduction shows by words that run on into a closing tag, or by whole lines.
        if begins < closed:
            return True
        opens_the_reply = not first or words[first - 1].end() <= closed
        if opens_the_reply and self.may_quote(closed, len(self._reply)):
            return False
        copied = _WRAPPING.sub("", untagged[begins:start] if "```" not in gap else untagged[begins - len(gap) : start])
        return (opens_the_reply or "\n" in gap) and bool(
            WORD.search(_ANNOUNCEMENT.sub("", copied[-_NEARBY:].rstrip("[ ")))
        )
