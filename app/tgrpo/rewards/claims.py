"""Cutting an answer into the claims that it makes."""

import re
from functools import lru_cache

from tgrpo.core.text import SENTENCE_END
from tgrpo.data.search.passages import passage_spans
from tgrpo.rewards.methods.grounded import is_refusal

_LONGEST_CLAIM = 500  # characters
_MARKUP = re.compile(
    r"</?cite\b[^<>]*+>|\[(?:S?\d{1,3}(?:, ?)?)++\]|\]\([^()\s]*+\)|\*\*|__|`++|^[ \t]*+(?:[-*+•>]|\d{1,3}[.)])[ \t]",
    re.M,
)
_HEADING = re.compile(r"#{1,6}\s")
_SOURCE_LINE = re.compile(r"\(?(?:sources?|references?):|https?://\S+\Z", re.IGNORECASE)
_TITLE_WORDS = 6  # a longer heading or lead-in may well state something
_ABBREVIATION = re.compile(r"(?:\b(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|Inc|Ltd|Co|vs|approx|Fig|al|e\.g|i\.e)|\b[A-Z])\.\Z")
_SOURCES = r"(?:results?|information|data|records?|sources?|documents?|pages?|evidence|mention|details?|matches|answer)"
_OURS = r"(?:the|my|our|this|that|these|those|available|retrieved|provided|requested)"  # not "the trial's results"
_NOT = r"(?:\bnot|n['’]t|\bcannot|\bunable to|\bfailed to|\bnever)"
_NOT_FOUND = re.compile(
    rf"\b(?:i|we)\b(?:['’]\w+)? (?:\w+ ){{0,3}}?\w*{_NOT} (?:\w+ ){{0,3}}?"
    r"(?:find|found|know|locate|determine|confirm|verify|answer|tell|say|see|retrieve|provide|sure|have)\b"
    r"|\b(?:i|we) (?:found|have|got|see) (?:no|nothing)\b"
    rf"|^(?:could|did|can|was)? ?{_NOT} (?:\w+ )?(?:find|found|locate|determine|known)\b"
    rf"|^(?:there (?:is|are|was|were) )?(?:no|not enough|insufficient) (?:\w+ ){{0,2}}?{_SOURCES}\b"
    rf"|(?:^|\b{_OURS} )(?:search(?:es)?|tools?|lookup|query|database|{_SOURCES})\b (?:\S+ ){{0,8}}?(?:"
    rf"\w*{_NOT} (?:\w+ )?(?:say|state|mention|contain|include|give|list|show|specify|provide|return|find|yield|found"
    r"|turn up|available)\b|(?:returned|found|gave|yielded|shows?|showed|contains?|turned up) (?:no|nothing)\b"
    r"|came (?:back|up) empty|unavailable)"
    rf"|{_NOT} be (?:found|determined|confirmed|verified|answered)\b|^nothing (?:\w+ ){{0,2}}found"
    r"|\b(?:is|was|are|were) not (?:stated|mentioned|given|listed|specified|found) in the\b|\bis unknown\W*$"
    r"|(?:没有?|未能?|无法)(?:找|查|搜索?)到",
    re.IGNORECASE,
)
_REMARK = re.compile(
    r"(?:sorry|please|try|consider|check|contact|let me|feel free|if you|would you|here (?:is|are)|i hope|hope this"
    r"|for (?:more|further)|it (?:may|might|would|could) be (?:worth|best|helpful|useful)"
    r"|you (?:may|might|could|can|should|would|will) (?:\w+ )?(?:want|wish|need|try|check|contact|ask|consult|look)"
    r"|i(?:['’]m| am) sorry|i(?:['’]d| would)? (?:apologi[sz]e|searched|looked|checked|tried"
    r"|(?:suggest|recommend) (?:checking|contacting|trying|consulting|asking)))\b",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(
    r"(?:(?:so|therefore|however|unfortunately|sadly|sorry|and|but|in short|(?:final )?answer|please note that)"
    r"\b[,:]? "
    r"|here (?:is|are)\b[^:]{0,60}: |i found that "
    rf"|(?:based on|according to|from|per) (?:\w+ ){{0,3}}?(?:search|tools?|lookup|{_SOURCES})\b[^,]{{0,30}}, "
    rf"|{_OURS} (?:search )?(?:search|tool|{_SOURCES}) (?:shows?|says?|states?|indicates?|confirms?|reports?) that )+",
    re.IGNORECASE,
)
_TURN = re.compile(r"[;:—–]\s|[；—]|\s-\s|,?\s(?:but|however,?|though|yet)\s|，?但是?", re.IGNORECASE)
_CLAUSE_END = re.compile(r",\s|，|\s(?:and|so)\s", re.IGNORECASE)
_STATES_SOMETHING = re.compile(
    r"\b(?:is|are|was|were|has|had|be|it['’]s|probably|likely|maybe|perhaps|think|believe"
    r"|guess|[a-z]{3,}ed)\b|[是可]",
    re.I,
)


def sentences_in(text: str) -> list[str]:
    """Returns a text's sentences and lines. One that is very long comes in pieces."""
    sentences: list[str] = []
    for part in filter(None, map(str.strip, SENTENCE_END.split(text))):
        if sentences and len(sentences[-1]) < _LONGEST_CLAIM and _ABBREVIATION.search(sentences[-1][-8:]):
            sentences[-1] += f" {part}"
        else:
            sentences.append(part)
    return [each[start:end].strip() for each in sentences for start, end in passage_spans(each, _LONGEST_CLAIM)]


@lru_cache(maxsize=256)
def claims_of(answer: str) -> tuple[tuple[str, ...], bool]:
    """Returns an answer's claims, and whether it admits that something was not found.

    Titles, questions, such admissions and remarks to the reader claim nothing. A guess beside them is a claim.
    """
    claims, admits = list[str](), False
    sentences = [sentence for sentence in sentences_in(_MARKUP.sub("", answer)) if re.search(r"\w", sentence)]
    for sentence in sentences:
        is_title = (_HEADING.match(sentence) or sentence.endswith(":")) and len(sentence.split()) <= _TITLE_WORDS
        if (is_title or sentence.endswith(("?", "？")) or _SOURCE_LINE.match(sentence)) and sentences[1:]:
            continue
        sentence = _without_lead_in(sentence.lstrip("# "))
        parts = [_without_lead_in(part.strip()) for part in _TURN.split(sentence)]
        if not any(_admits(part) or _REMARK.match(part) for part in [sentence, *parts]):
            claims.append(sentence)
        else:
            admits |= any(map(_admits, [sentence, *parts]))
            claims += [claim for part in parts if part for claim in _claims_beside(part)]
    return tuple(claims), admits


def _without_lead_in(text: str) -> str:
    return text[found.end() :] if (found := _LEAD_IN.match(text)) else text


def _admits(text: str) -> bool:
    return bool(_NOT_FOUND.search(text)) or is_refusal(text)


def _claims_beside(part: str) -> list[str]:
    """Returns a part of a sentence as a claim. Of an admission or a remark, only clauses that state something count."""
    if not (_admits(part) or _REMARK.match(part)):
        return [part]
    clauses = (_without_lead_in(clause.strip()) for clause in _CLAUSE_END.split(part))
    return [each for each in clauses if _STATES_SOMETHING.search(each) and not (_admits(each) or _REMARK.match(each))]
