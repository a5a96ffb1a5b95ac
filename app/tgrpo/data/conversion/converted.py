"""What a converter returns, and the Markdown that they all write alike."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_NO_TITLE = re.compile(
    r"|untitled.*|(word )?document\d*|slide \d+|powerpoint presentation|microsoft \w+ - .*"
    r"|.*\.(docx?|pdf|dvi|tex|indd)",
    re.IGNORECASE,
)
_NOT_A_POWER = re.compile(r"\[.*\]|[®™©℠*†‡°ºª]+")
_ORDINAL = re.compile(r"st|nd|rd|th|er|re|ème|nde?")
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


class Unreadable(Exception):
    """A file gives no text. The message says why, and what would mend it."""


@dataclass(frozen=True)
class Converted:
    """What a file holds."""

    title: str  # empty if it names none
    text: str
    losses: Sequence[str] = ()  # the parts of it that could not be read


def first_title(*candidates: str) -> str:
    """Returns the first that is not one that a program fills in by itself."""
    titles = (" ".join(candidate.split()) for candidate in candidates)
    return next((title for title in titles if not _NO_TITLE.fullmatch(title)), "")


def raised(text: str, before: str) -> str:
    """Returns a superscript that follows `before`, so that 10^5 is not 105."""
    inner = text.strip()
    if not inner or _NOT_A_POWER.fullmatch(inner) or (before[-1:].isdigit() and _ORDINAL.fullmatch(inner)):
        return text
    return text.replace(inner, f"^{grouped(inner)}")


def lowered(text: str, before: str) -> str:
    """Returns a subscript that follows `before`. A formula such as H2O is left as people type it."""
    inner = text.strip()
    if not inner or (inner.isdigit() and (before[-1:].isalpha() or before.endswith(")"))):
        return text
    return text.replace(inner, f"_{grouped(inner)}")


def grouped(text: str) -> str:
    return text if re.fullmatch(r"[-−+]?\w+(\.\d+)?|.|\([^()]*\)", text) else f"({text})"


def fenced(code: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code.rstrip().lstrip(chr(10))}\n{fence}"


def pipe_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. A bar in a cell becomes a full-width one, which needs no escape."""
    filled = [[" ".join(cell.split()).replace("|", "｜") for cell in row] for row in rows if any(map(str.strip, row))]
    if not filled:
        return ""
    width = max(map(len, filled))
    lines = (row + [""] * (width - len(row)) for row in (filled[0], ["---"] * width, *filled[1:]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def item_number(number: int, style: str) -> str:
    """Returns an item's number in one of HTML's styles: 1, a, A, i or I."""
    if style not in ("a", "A", "i", "I") or not 0 < number < 4000:
        return str(number)
    text = ""
    if style in "aA":
        while number:
            number, letter = divmod(number - 1, 26)
            text = chr(ord("a") + letter) + text
    else:
        for letters, worth in _ROMAN.items():
            count, number = divmod(number, worth)
            text += letters * count
    return text.upper() if style.isupper() else text
