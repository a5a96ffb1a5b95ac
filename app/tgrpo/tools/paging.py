"""Reading a long page in parts. An address that ends in #at=N opens it at its Nth character."""

import re

_AT = re.compile(r"(.+)#at=(\d{1,12})", re.DOTALL)
_FRAME_CHARS = 160  # the tags and labels around a part, and the line that says how to read on
_LEAST_PART = 40


def split_address(address: str) -> tuple[str, int]:
    """Returns a page's own address, and where to open it."""
    found = _AT.fullmatch(address.strip())
    return (found[1], int(found[2])) if found else (address, 0)


def address_at(url: str, position: int) -> str:
    return f"{url}#at={position}" if position else url


def room_for_text(title: str, url: str, limit: int) -> int:
    """Returns how much of a page fits in a result of `limit` characters."""
    return max(limit - _FRAME_CHARS - len(title) - 2 * len(url), limit // 3, _LEAST_PART)


def part_end(text: str, start: int, room: int) -> int:
    """Returns where a part ends: at the end of a line or a word, if one is near."""
    if len(text) <= (end := start + room):
        return len(text)
    breaks = (text.rfind(mark, end - room // 8, end) + 1 for mark in "\n ")
    return next(filter(None, breaks), end)


def address_of_hit(url: str, title: str, start: int, end: int, limit: int) -> str:
    """Returns an address that opens a document at a passage. For one in its first part, that is its plain address."""
    return url if end <= room_for_text(title, url, limit) * 7 // 8 else address_at(url, start)
