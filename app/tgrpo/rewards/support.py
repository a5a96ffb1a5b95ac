"""The reward for claims that an answer's own tool results support."""

import re
import statistics
from collections.abc import Iterable, Sequence
from itertools import groupby

from tgrpo.core.records import Entry, Question, Support, ToolUse
from tgrpo.tools.retrieval.search_terms import search_terms

_NOT_FOUND_REWARD = 0.5
_PASTED_RUN = 3  # claims in a row that are copied as they stand
_SHORTEST_PASTED = 3  # words; shorter claims are items of a list, which have only one wording
_QUOTED_TEXT = re.compile(r'"((?:[^"\\]|\\.){8,}+)"')
_BEFORE_AN_ECHO = r"\b(?:for|query|q|matching|match|about|search|input|named)\b\W{1,4}"


def has_lookups(question: Question, entries: Sequence[Entry]) -> bool:
    """Returns whether any tool was used. Where none was, no answer could be supported, so the term is left out."""
    return any(entry.evidence for entry in entries) or any(message.role == "tool" for message in question.messages)


def sources_of(question: Question, evidence: Sequence[ToolUse]) -> list[str]:
    """Returns the results that can support a claim. A tool's result in the question's own conversation counts too."""
    earlier = [message.content for message in question.messages if message.role == "tool"]
    return list(filter(None, dict.fromkeys([*earlier, *(_without_echo(use) for use in evidence if not use.failed)])))


def _without_echo(use: ToolUse) -> str:
    """A tool may repeat what it was asked, as in 'No results for "..."', and the policy must not be its own source."""
    result = use.result
    for asked in _QUOTED_TEXT.findall(use.arguments)[:20]:
        if len(asked.split()) > 2 and asked in result:
            result = re.sub(f"(?i:{_BEFORE_AN_ECHO}){re.escape(asked)}", "", result)
    return result


def plain_words(text: str) -> str:
    """Returns text in the form in which a copy is looked for."""
    return f" {' '.join(search_terms(text))} "


def support_from(claims: Sequence[str], scores: Sequence[float], sources: Iterable[str], *, admits: bool) -> Support:
    """`scores` has the chance that each claim is supported. `admits` is whether the answer says "not found".

    Every claim counts against the credit, but a repeated one earns once, and so does a pasted run of them.
    """
    everything, words = "|".join(map(plain_words, sources)), list(map(plain_words, claims))
    earned = [0.0 if text in words[:number] else scores[number] for number, text in enumerate(words)]

    def is_copied(number: int) -> bool:
        neighbours = ("".join(each.rstrip() for each in words[at : at + 2]) for at in (number - 1, number) if at >= 0)
        return len(words[number].split()) >= _SHORTEST_PASTED and any(
            len(pair) > len(words[number]) and pair in everything for pair in neighbours
        )

    total = 0.0
    for is_pasted, run in groupby(range(len(claims)), is_copied):
        values = [earned[number] for number in run]
        total += max(values) if is_pasted and len(values) >= _PASTED_RUN else sum(values)
    return Support(
        claims=len(claims),
        unsupported=[claim for claim, score in zip(claims, scores, strict=True) if score <= 0.5],
        credit=total / max(len(claims), 1),
        says_not_found=admits and not claims,
    )


def support_rewards(checks: Sequence[Support | None]) -> list[float]:
    """Returns each answer's reward from 0 to 1. A blank answer has no check.

    An answer that says only "not found" earns half of what the best supported answer does, or 0.5 if there is none.
    So it beats an invention, and never an answer that did find something.
    """
    best = max((check.credit for check in checks if check and check.share), default=1.0)
    return [
        0.0 if not check else _NOT_FOUND_REWARD * best if check.says_not_found else check.credit for check in checks
    ]


def support_metrics(checks: Iterable[Support | None], prefix: str = "support") -> dict[str, float]:
    """Returns means over the answers that are not blank. The share is over those that make a claim."""
    known = [check for check in checks if check]
    values: dict[str, Sequence[float]] = {
        "supported_claims": [check.share for check in known if check.share is not None],
        "claims": [check.claims for check in known],
        "not_found": [check.says_not_found for check in known],
    }
    return {f"{prefix}/{name}": statistics.fmean(each) for name, each in values.items() if each}
