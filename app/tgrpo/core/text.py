"""Small pure functions on text."""

import difflib
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence

import orjson

CUT_MARK = "\n[... cut ...]\n"
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def cut_middle(text: str, limit: int) -> str:
    """Returns at most `limit` characters: the start and the end of `text`, around a mark."""
    if len(text) <= limit:
        return text
    kept = limit - len(CUT_MARK)
    if kept < 2:
        return text[:limit]
    return text[: kept - kept // 2] + CUT_MARK + text[-(kept // 2) :]


def common_cap(sizes: Sequence[int], room: int) -> int:
    """Returns the largest cap under which all the sizes add up to no more than `room`."""
    cap = room
    for taken, size in enumerate(sorted(sizes)):
        cap = room // (len(sizes) - taken)
        if size > cap:
            break
        room -= size
    return cap


def printable(text: str) -> str:
    """Returns `text` with terminal control codes spelled out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def valid_text(text: str) -> str:
    """Returns `text` with "?" for each half of a surrogate pair, which UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()


def excerpt(text: str, limit: int = 200) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def digest(*parts: object) -> str:
    """Returns a stable 64-bit name for JSON-like values."""
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def seed_from(*parts: object) -> int:
    return int(digest(*parts), 16) % 2**31


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns ' Did you mean x?', or nothing when no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]}?" if close else ""


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if minutes else f"{rest} s"
    return f"{minutes // 60} h {minutes % 60} min"


UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"  # scripts that do not space their words
_TERM = re.compile(f"([{UNSPACED}]+)|[^\\W{UNSPACED}]+")
CLUSTERED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"  # unspaced too, but a letter there is far less than a word
NO_SPACES = rf"\p{{Han}}\p{{Hiragana}}\p{{Katakana}}ー{CLUSTERED}"  # for the regex package, which knows scripts by name
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")


def word_count(text: str) -> int:
    """Counts words. In Chinese, Japanese and Korean, each character counts as a word."""
    return len(re.findall(f"[{UNSPACED}]|[^\\s{UNSPACED}]+", text))


def terms(text: str) -> list[str]:
    """Returns case-folded words. Chinese, Japanese and Korean give single characters and overlapping pairs."""
    found: list[str] = []
    for term in _TERM.finditer(unicodedata.normalize("NFKC", text).casefold()):
        run = term[1]
        found += [*run, *(run[i : i + 2] for i in range(len(run) - 1))] if run else [term[0]]
    return found


def size_in_words(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.{1 if power else 0}f} {('bytes', 'KB', 'MB', 'GB', 'TB')[power]}"
