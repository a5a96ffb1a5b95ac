"""Cutting an answer into the claims that it makes."""

import re
from functools import lru_cache

from tgrpo.core.text import SENTENCE_END
from tgrpo.rewards.methods.grounded import is_refusal
from tgrpo.tools.retrieval.corpus import passage_spans

_LONGEST_CLAIM = 500  # characters
_MARKUP = re.compile(
    r"</?cite\b[^<>]*+>|\[(?:S?\d{1,3}(?:, ?)?)++\]|\]\([^()\s]*+\)|\*\*|__|`++|^[ \t]*+(?:[-*+•>]|\d{1,3}[.)])[ \t]",
    re.M,
)
_HEADING = re.compile(r"#{1,6}\s")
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
    r"(?:so |therefore |but |and )?(?:sorry|unfortunately|please|try|consider|let me|feel free|if you|would you"
    r"|here (?:is|are)|i hope|hope (?:this|that)|you (?:may|might|could|can|should) (?:want|wish|try|check|contact|ask)"
    r"|i(?:['’]m| am) sorry|i(?:['’]d| would)? (?:apologi[sz]e|searched|looked|checked|tried"
    r"|(?:suggest|recommend) (?:check|contact|try)))",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(
    r"[,;:—–，；]\s|[，；—]|\s-\s|\s(?:but|however|although|though|yet|and|so)\s|\snote that\s", re.I
)
_STATES_SOMETHING = re.compile(
    r"\b(?:is|are|was|were|has|had|it['’]s|probably|likely|maybe|perhaps|possibly|think|believe|guess|be)\b|\d|[是可]",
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
        if (is_title or sentence.endswith(("?", "？"))) and sentences[1:]:
            continue
        clauses = [clause.strip() for clause in _CLAUSE_END.split(sentence)]
        admissions = [clause for clause in clauses if _NOT_FOUND.search(clause) or is_refusal(clause)]
        admits |= bool(admissions) or bool(_NOT_FOUND.search(sentence))
        if admissions or _NOT_FOUND.search(sentence) or _REMARK.match(sentence):
            rest = (clause for clause in clauses if clause not in admissions and not _REMARK.match(clause))
            claims += [clause for clause in rest if _STATES_SOMETHING.search(clause)]
        else:
            claims.append(sentence.lstrip("# "))
    return tuple(claims), admits
