"""The words of a text in any script, in the forms that people type them in. They are part of the index's format."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

import regex

from tgrpo.core.text import CLUSTERED

_CJK = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}"
UNSPACED_RUN = regex.compile(rf"[[{_CJK}{CLUSTERED}]&&[\p{{L}}\p{{M}}\p{{Nl}}]]+", regex.V1)
_RUN = regex.compile(rf"({UNSPACED_RUN.pattern})|[[\p{{L}}\p{{M}}\p{{N}}]--[{_CJK}{CLUSTERED}]]+|\d+", regex.V1)
_INVISIBLE = regex.compile(r"[\p{Cf}\u0640]")  # soft hyphens, joiners, marks of direction, and Arabic's stretching
_LETTER = regex.compile(r"\X")
# Where people leave marks out when they type. In the scripts of India a mark is a vowel, so it stays.
_OPTIONAL_MARKS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{M}+")
_SAME_LETTER = str.maketrans("ıđøłيكىة", "idolیکیه")
_PREFIX = regex.compile(r"[وف]?(?:[بک]?ال|لل)(?=\w{2})|ו?[בלמשכ]?ה?(?=\w{3})")  # "the", "and" and "in" join the word


def search_terms(text: str, *, is_query: bool = False) -> list[str]:
    """Returns words, each also in its plainest form. Where words are not spaced, it returns letters and their pairs."""
    if text.isascii():
        return re.findall(r"[a-z0-9]+", text.lower())
    found: list[str] = []
    for match in _RUN.finditer(
        _INVISIBLE.sub("", unicodedata.normalize("NFKC", text.replace("\u200b", " ")).casefold())
    ):
        if match[1]:
            letters = _LETTER.findall(match[1])
            is_clustered = "\u0e00" <= match[1][0] < "\u1100" or "\u1780" <= match[1][0] < "\u1800"
            found += [] if is_query and is_clustered and len(letters) > 1 else letters
            found += map("".join, pairwise(letters))
        else:
            found += _forms(match[0])
    return found


def without_invisibles(text: str) -> str:
    return _INVISIBLE.sub("", text)


def plain_form(word: str) -> str:
    """Returns a word in lower case without its optional marks."""
    bare = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", bare).translate(_SAME_LETTER)


@lru_cache(maxsize=100_000)
def _forms(word: str) -> tuple[str, ...]:
    plain = plain_form(word)
    prefix = _PREFIX.match(plain)
    stems = (plain[end:] for end in range(1, prefix.end() + 1)) if prefix else ()
    return tuple(dict.fromkeys([word, plain, *stems]))
