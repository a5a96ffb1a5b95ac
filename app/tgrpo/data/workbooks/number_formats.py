"""A number or a date as a format code such as 0.0% or d mmmm yyyy shows it.

Separators are those of English, since a file does not say which its reader's system uses.
"""

import locale
import operator
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]]*\]'
_SECTION = re.compile(rf"(?:^|;)((?:{_LITERAL}|[^;])*)")
_NUMBER_TOKEN = re.compile(rf"{_LITERAL}|(?i:general)|[eE][+-]|.")
_DATE_TOKEN = re.compile(rf"{_LITERAL}|AM/PM|A/P|上午/下午|y+|m+|d+|h+|s+(?:\.0+)?|.", re.IGNORECASE)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?[\d.]+)\]")
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq, "<>": operator.ne}
_FRACTION = re.compile(r"([#0?,]+ +)?[#0?]+/([#0?]+|\d+)")
_LANGUAGE = re.compile(r"\[\$[^\]-]*-(?:([0-9A-Fa-f]+)|([a-z]{2})(?:-\w+)?)\]")
_OTHER_NUMERALS = re.compile(r"\[(DBNum|NatNum|\$-[1-9A-F][0-9A-F]{6,7}\])", re.IGNORECASE)
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)
_DAY_ZERO = datetime.combine(date(1899, 12, 31), time())

Moment = date | time | timedelta


class UnknownFormat(ValueError):
    """The code asks for another calendar, or other numerals."""


def shown(value: float | Moment, code: str) -> str:
    if _OTHER_NUMERALS.search(code):
        raise UnknownFormat(code)
    sections = _sections(code)
    text = _number(value, sections) if isinstance(value, int | float) else _moment(value, sections[0])
    return " ".join(text.split())


@lru_cache(maxsize=1024)
def _sections(code: str) -> list[str]:
    return _SECTION.findall(code)


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]  # a currency, and then its locale
    if len(token) > 1 and token[0] in "_*[":
        return ""  # padding, a colour or a condition
    return token.strip('"') if token[0] == '"' else token[1:] if token[0] == "\\" else token


def _section_for(value: float, sections: list[str]) -> tuple[str, str]:
    """Returns the section that applies, and the sign to put before it."""
    sign = "-" if value < 0 else ""
    if _CONDITION.search(sections[0]):
        for section in sections:
            if not (test := _CONDITION.search(section)) or _TESTS[test[1]](value, float(test[2])):
                return section, "" if test and test[1][0] == "<" and float(test[2]) <= 0 else sign
        return "General", sign
    numeric = [section for section in sections[:3] if "@" not in section] or ["General"]
    if value < 0 and len(numeric) > 1:
        return numeric[1], ""
    return numeric[2 if value == 0 and len(numeric) > 2 else 0], sign


def _number(value: float, sections: list[str]) -> str:
    section, sign = _section_for(value, sections)
    tokens = _NUMBER_TOKEN.findall(section)
    size = Decimal(f"{abs(value):.15g}") * 100 ** tokens.count("%")
    if not (places := [index for index, token in enumerate(tokens) if token in _DIGITS]):
        if any(token.lower() in tuple("ymdhsegb") for token in tokens):
            raise UnknownFormat(section)
        return sign + "".join(f"{size:f}" if token.lower() == "general" else _literal(token) for token in tokens)
    start, end = places[0] - (tokens[places[0] - 1 : places[0]] == ["."]), places[-1] + 1
    while end < len(tokens) and "/" in tokens[start:end] and tokens[end].isdigit():
        end += 1
    if tokens[end : end + 1] == ["/"] and (over := re.match(r"\d+", "".join(tokens[end + 1 :]))):
        end += 1 + len(over[0])
    before, body, after = tokens[:start], tokens[start:end], tokens[end:]
    while after[:1] == [","]:  # each counts in thousands
        size, after = size / 1000, after[1:]
    if fraction := _FRACTION.fullmatch("".join(map(_literal, body))):
        digits = _fraction(size, fraction[2], is_mixed=bool(fraction[1]))
    elif mark := next((token for token in body if token.upper() in ("E+", "E-")), None):
        digits = _scientific(size, body[: body.index(mark)], mark, len(body) - body.index(mark) - 1)
    else:
        digits = _decimal(size, body)
    sign = sign if re.search("[1-9]", digits) else ""
    return sign + "".join([*map(_literal, before), digits, *map(_literal, after)])


def _rounded(size: Decimal, places: int) -> Decimal:
    return size.quantize(Decimal(1).scaleb(-places), context=_EXACT)


def _decimal(size: Decimal, body: list[str]) -> str:
    point = body.index(".") if "." in body else len(body)
    left, right = body[:point], [token for token in body[point:] if token in _DIGITS]
    whole, _, part = f"{_rounded(size, len(right)):f}".partition(".")
    whole, part = whole.lstrip("0").zfill(left.count("0")), part.rstrip("0").ljust(right.count("0"), "0")
    if "," in left:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    else:  # text may stand between the digits, as in a telephone number
        unplaced, pieces = list(whole), []
        for token in reversed(left):
            pieces.append(_literal(token) if token not in _DIGITS else unplaced.pop() if unplaced else "")
        whole = "".join([*unplaced, *reversed(pieces)])
    return f"{whole}.{part}" if part else whole


def _scientific(size: Decimal, body: list[str], mark: str, width: int) -> str:
    left, _, right = "".join(body).partition(".")
    step = max(len(left), 1)
    power = size.adjusted() // step * step if size else 0
    if _rounded(size.scaleb(-power), len(right)) >= 10**step:
        power += step
    sign = "-" if power < 0 else mark[1].strip("-")
    return f"{_decimal(size.scaleb(-power), body)}{mark[0]}{sign}{abs(power):0{width}}"


def _fraction(size: Decimal, below: str, *, is_mixed: bool) -> str:
    if below.isdigit() and int(below):
        top, bottom = int(_rounded(size * int(below), 0)), int(below)
    else:
        top, bottom = Fraction(size).limit_denominator(10 ** len(below) - 1).as_integer_ratio()
    whole, top = divmod(top, bottom) if is_mixed else (0, top)
    return f"{whole or ''} {top}/{bottom}" if top else str(whole)


def _moment(value: Moment, section: str) -> str:
    if isinstance(value, timedelta):
        when = _DAY_ZERO + abs(value)
    elif isinstance(value, time):
        when = datetime.combine(_DAY_ZERO, value)
    else:
        when = value if isinstance(value, datetime) else datetime.combine(value, time())
    if not re.search(r"s\.0", section, re.IGNORECASE):
        when += timedelta(seconds=0.5)
    tokens = _DATE_TOKEN.findall(section)
    fields = [(index, token.lower().strip("[]")[0]) for index, token in enumerate(tokens) if _is_a_field(token)]
    kinds = ["", *(kind for _, kind in fields), ""]
    minutes = {index for n, (index, _) in enumerate(fields) if kinds[n] == "h" or kinds[n + 2] == "s"}
    has_noon = any(token.upper() in ("AM/PM", "A/P", "上午/下午") for token in tokens)
    parts = (_field(token, when, section, index in minutes, has_noon) for index, token in enumerate(tokens))
    return "-" * (isinstance(value, timedelta) and value < timedelta()) + "".join(parts)


def _is_a_field(token: str) -> bool:
    return bool(re.fullmatch(r"[ymdhs]+(\.0+)?|\[[hms]+\]", token.lower()))


def _field(token: str, when: datetime, section: str, is_minute: bool, has_noon: bool) -> str:
    if token.upper() in ("AM/PM", "A/P", "上午/下午"):
        return token.upper().split("/")[when.hour >= 12]
    if token.lower() in ("e", "g", "b", "a"):
        raise UnknownFormat(section)
    if not _is_a_field(token):
        return _literal(token)
    letters, _, decimals = token.lower().partition(".")
    kind, width = letters[0], len(letters)
    if kind == "[":
        return f"{int((when - _DAY_ZERO).total_seconds()) // {'h': 3600, 'm': 60, 's': 1}[letters[1]]:0{width - 2}}"
    if kind == "y":
        return f"{when.year}" if width > 2 else f"{when.year % 100:02}"
    if kind in "md" and width > 2:
        from babel.dates import format_date

        pattern = "E" * min(width, 4) if kind == "d" else ("M" if "d" in section.lower() else "L") * min(width, 5)
        return format_date(when, pattern, _language(section))
    hour = (when.hour % 12 or 12) if has_noon else when.hour
    number = {"d": when.day, "h": hour, "m": when.minute if is_minute else when.month, "s": when.second}[kind]
    return f"{number:0{min(width, 2)}}" + (f".{when.microsecond:06}"[: len(decimals) + 1] if decimals else "")


def _language(section: str) -> str:
    from babel.localedata import exists

    found = _LANGUAGE.search(section)
    name = (found[2] or locale.windows_locale.get(int(found[1], 16) & 0xFFFF, "")[:2]) if found else ""
    return name if name and exists(name) else "en"
