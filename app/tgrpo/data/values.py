"""Nested values as exports store them: as they are, as JSON text, or as pandas prints them."""

import ast
import math
import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

import orjson

from tgrpo.data.rows import as_json, lower_keys

_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_NEIGHBOURS = re.compile(rf"({_STRING}|\}})(\s++(?=['\"{{]))?")
_LONGEST_REPR = 1_000_000


def unquoted(value: object) -> object:
    """Returns the list or the object that a text spells out, or else the value itself."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    with suppress(ValueError):
        return orjson.loads(str(value))
    if len(value) < _LONGEST_REPR:
        # NumPy prints an array without commas, and Python would then join its strings into one.
        separated = _NEIGHBOURS.sub(lambda found: found[1] + "," * bool(found[2]), value.strip())
        with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            if isinstance(parsed := ast.literal_eval(separated), dict | list):
                return as_json(parsed)
    return value


def as_object(value: object) -> dict[str, Any]:
    value = unquoted(value)
    return lower_keys(value) if isinstance(value, dict) else {}


def as_text(value: object) -> str | None:
    """Returns a text or a number as text, and None for anything else."""
    if isinstance(value, float):
        return f"{value:.15g}" if math.isfinite(value) else None
    return str(value).strip() if isinstance(value, str | int | date | Decimal) else None


def is_empty(value: object) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "[]")
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))
