"""A short answer's words, written so that equal answers are equal texts.

SQuAD drops all punctuation. Here it stays where it changes the meaning: -3.5 is not 35, and C++ is not C#.
"""

import unicodedata

import regex

from tgrpo.core.text import NO_SPACES

UNIT = regex.compile(r"[\p{Sc}%‰]")
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻"
_BEFORE_FOLDING = (  # Unicode's folding would make 10⁵ 105, and 1½ 11/2
    (rf"(?<=[\d)])(?=[{_RAISED}])", "^"),
    (r"(?<=\d)(?=[₀-₉])", "_"),
    (r"(?<=\d)(?=[¼-¾⅐-⅞])", " "),
    (r"(?<=\d)[\u00a0\u2009\u202f'’](?=\d{3}(?!\d))", ","),
    (r"(?<=\d)，(?=\d)(?!\d{3}(?!\d))", ", "),
)
_STARTS = rf"(?<![^\W_{NO_SPACES}])"  # not within a word
_BEFORE_NUMBERS = (
    (r"[\p{Pd}−]", "-"),
    (r"[⁄∕]", "/"),
    (r"<=|⩽", "≤"),
    (r">=|⩾", "≥"),
    (r"!=", "≠"),
    (r"\+/?-", "±"),
    (r"<(\p{L}[^<>]*+)>|^> (?=\p{L})", r" \1 "),  # brackets and Markdown, which compare nothing
    (r"(?<=\d)(?: - |--)(?=\d)", "-"),
    (r"(?<=\d) ?[*x×·] ?(?=\d)", "×"),
    (r"(?<=\S) ([+=<>≤≥≠±/]) (?=\S)", r"\1"),
    (r"([<>≤≥≠±=]) (?=[-\p{Sc}.]*+\d)", r"\1"),
    (r"([-<>≤≥±]{1,2})(\p{Sc})(?=\.?\d)", r"\2\1"),
    (r"(?<=\d)(\p{Sc})", r" \1"),
    (r"(\p{Sc}) ?([-<>≤≥±]*+\.?\d(?:[.,]?\d)*+)", r" \2\1"),  # $5 is 5 $
    (r"(?<=\^)[{(]([-+]?\d++)[})]", r"\1"),
    (
        r"(?<![\d.,])(?<!\d )[1-9]\d{0,2}(?=(?: \d{3})*? 0\d\d)(?: \d{3})++(?!\d)",
        lambda found: found[0].replace(" ", ""),
    ),
)
_NUMBER = regex.compile(rf"(?:{_STARTS}(?<!\.)\.)?\d++(?:[.,]\d++)*+")
_NOTATIONS = (  # a whole part and its decimals
    regex.compile(r"(\d*+)(?:\.(\d++))?"),
    regex.compile(r"([1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})++)(?:\.(\d++))?"),
    regex.compile(r"([1-9]\d{0,2}(?:\.\d{3})++)(?:,(\d++))?"),
    regex.compile(r"(\d++),(\d++)"),
)
_MEANINGFUL = (
    r"(?<=\d)(?:[./:_]|\^?-|\^)(?=-?\d)",  # within a number, a range, a ratio or a power
    rf"(?:{_STARTS}(?<!-)|(?<=\de))-(?=\d)",  # a sign
    rf"(?<={_STARTS}\p{{L}}{{1,2}}\d?)(?:-(?![\w-])|#|\*(?<!\*\w++\*)(?![\w*]))",  # O-, C# and A*
    r"(?<=[\w+)])\+|[<=>%‰]",
)
_PUNCTUATION = regex.compile(rf"(?P<kept>{'|'.join(_MEANINGFUL)})|(?P<gap>(?<=\d)\p{{P}}++(?=\d))|[\p{{P}}+^`|~]")
_WORD = regex.compile(rf"[{NO_SPACES}]\p{{M}}*|{UNIT.pattern}|[^\s{NO_SPACES}\p{{Sc}}%‰]+")


def normal_words(text: str) -> list[str]:
    for pattern, written in _BEFORE_FOLDING:
        text = regex.sub(pattern, written, text)
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    for pattern, replacement in _BEFORE_NUMBERS:
        text = regex.sub(pattern, replacement, text)
    text = _NUMBER.sub(_plain_number, text)
    return _WORD.findall(_PUNCTUATION.sub(lambda mark: mark["kept"] or (" " if mark["gap"] else ""), text))


def _plain_number(number: regex.Match[str]) -> str:
    """Writes a number with a decimal point, and without separators or trailing zeros. 1.2.10 is no number."""
    for notation in _NOTATIONS:
        if parts := notation.fullmatch(number[0]):
            whole, decimals = regex.sub("[.,]", "", parts[1]) or "0", (parts[2] or "").rstrip("0")
            return f"{whole}.{decimals}" if decimals else whole
    return number[0]
