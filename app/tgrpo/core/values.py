"""Reading numbers, truths, lists and labels from JSON that came from outside, however they are written."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any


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


def dig(value: Any, *path: str | int) -> Any:
    """What lies at `path` in a JSON value, or None."""
    for step in path:
        try:
            value = value[step]
        except (IndexError, KeyError, TypeError):
            return None
    return value


def count_at(value: Any, *path: str) -> int:
    found = dig(value, *path)
    return found if isinstance(found, int) and found > 0 else 0


def text_at(value: Any, *path: str | int) -> str:
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


def list_at(value: Any, *path: str) -> list[Any]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []
