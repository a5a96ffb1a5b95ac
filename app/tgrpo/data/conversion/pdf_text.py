"""A PDF page's text, with what PDFium gets wrong mended: superscripts, right-to-left ligatures and hyphens."""

import ctypes
import re
from itertools import groupby
from typing import Any

from pypdfium2 import raw as pdfium

_BROKEN = re.compile(r"\b(\w*)[\x02\ufffe](\w*)")  # PDFium's mark for a hyphen at the end of a line
_NUMBER_AFTER_TEXT = re.compile(r"(?<=[\w).,])(?=[-−+]?\d)|(?<=[\w).,])\r\n(?=[-−+]?\d)")
_RIGHT_TO_LEFT = re.compile("[\u05d0-\u05ea\u0620-\u06d3]{2,}")
_LAM_ALEF = re.compile("\u0644[\u0622\u0623\u0625\u0627]")


def text_of(page: Any) -> str:
    """`page` is PDFium's text page."""
    handle = page.raw
    letters = [chr(min(pdfium.FPDFText_GetUnicode(handle, index), 0x10FFFF)) for index in range(page.count_chars())]
    text = "".join(letters)
    _turn_ligatures(page, text, letters)
    _mark_superscripts(page, text, letters)
    mended = "".join(letters).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return re.sub(r"\r\n?", "\n", mended).strip()


def _turn_ligatures(page: Any, text: str, letters: list[str]) -> None:
    """PDFium reverses a right-to-left line letter by letter, and with it the letters that share one glyph.

    It has those right that a font names by one presentation form, which the page's lam-alefs show.
    """
    glyphs = (
        list(g) for word in _RIGHT_TO_LEFT.finditer(text) for _, g in groupby(range(*word.span()), page.get_charbox)
    )
    ligatures = [slice(glyph[0], glyph[-1] + 1) for glyph in glyphs if len(glyph) > 1]
    are_right = any(_LAM_ALEF.fullmatch(text[span]) for span in ligatures)
    for span in ligatures:
        if not are_right or _LAM_ALEF.fullmatch(text[span][::-1]):
            letters[span] = letters[span][::-1]


def _place(page: Any, index: int) -> tuple[float, float, float]:
    """Returns where a character's baseline starts, and the height of its font."""
    x, y = ctypes.c_double(), ctypes.c_double()
    pdfium.FPDFText_GetCharOrigin(page.raw, index, x, y)
    _, bottom, _, top = page.get_charbox(index, loose=True)
    return x.value, y.value, top - bottom


def _mark_superscripts(page: Any, text: str, letters: list[str]) -> None:
    """Puts ^ before a number that is smaller and higher than what it follows."""
    for found in _NUMBER_AFTER_TEXT.finditer(text):
        start = end = found.end()
        (left, base, height), (x, y, small) = _place(page, found.start() - 1), _place(page, start)
        if not (small < 0.9 * height and 0.15 * height < y - base < 0.7 * height and 0 < x - left < 2 * height):
            continue
        letters[found.start() : start] = [""] * len(found[0])
        letters[start] = f"^{letters[start]}"
        while end < len(text) and not text[end].isspace() and abs(_place(page, end)[1] - y) < 0.1 * height:
            end += 1
        if text.startswith("\r\n", end) and end + 2 < len(text) and abs(_place(page, end + 2)[1] - base) < 0.1 * height:
            letters[end : end + 2] = ["", "" if text[end + 2] in " .,;:)" else " "]


def join_broken_words(text: str) -> str:
    """Keeps the hyphen of Smith-Okafor, and drops that of mainte-nance. The document's other words decide a doubt."""
    whole = _BROKEN.sub(" ", text).casefold()
    words, pairs = set(re.findall(r"\w+", whole)), set(re.findall(r"\b(?=(\w+-\w+))", whole))

    def mended(found: re.Match[str]) -> str:
        first, second = found[1], found[2]
        if (first + second).casefold() in words:
            return first + second
        starts_anew = not second[:1].isalpha() or second[0].isupper() != first[-1:].isupper() or second.istitle()
        are_words = all(len(half) > 2 and half.casefold() in words for half in (first, second))
        is_compound = starts_anew or are_words or f"{first}-{second}".casefold() in pairs
        return f"{first}-{second}" if is_compound else first + second

    return re.sub("[\x02\ufffe]", "", _BROKEN.sub(mended, text))
