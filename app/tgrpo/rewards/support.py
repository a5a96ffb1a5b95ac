"""The reward for claims that an answer's own tool results support."""

import re
import statistics
from collections.abc import Iterable, Sequence

from tgrpo.core.records import Entry, Question, Support, ToolUse
from tgrpo.data.search.words import search_terms
from tgrpo.data.values import unquoted
from tgrpo.rewards.claims import claims_of
from tgrpo.tools.observations import titled_texts

_NOT_FOUND_REWARD = 0.5
_LONGEST_NOTICE = 200  # characters of a result that says only that nothing was found
_PASTED_RUN = 3  # claims in a row that are copied as they stand
_SHORTEST_PASTED = 3  # words; shorter claims are items of a list, which have only one wording
_BEFORE_AN_ECHO = (
    r"(?:(?:results?|found|match\w*|nothing|hits?|search\w*|records?|pages?)\b[^.\n]{0,20}?\b(?:for|about|named|matching)\b"
    r"|\b(?:query|q|search|input)\W?[:=])\W{1,4}"
)


def has_lookups(question: Question, entries: Sequence[Entry]) -> bool:
    """Returns whether any tool was used. Where none was, no answer could be supported, so the term is left out."""
    return any(entry.evidence for entry in entries) or any(message.role == "tool" for message in question.messages)


def sources_of(question: Question, evidence: Sequence[ToolUse]) -> list[str]:
    """Returns the results that can support a claim. A tool's result in the question's own conversation counts too."""
    earlier = [message.content for message in question.messages if message.role == "tool"]
    return list(filter(None, dict.fromkeys([*earlier, *(_without_echo(use) for use in evidence if not use.failed)])))


def _without_echo(use: ToolUse) -> str:
    """A tool may repeat what it was asked, as in 'No results for "..."', and the policy must not be its own source."""
    result, arguments = use.result, unquoted(use.arguments)
    for asked in list(arguments.values())[:20] if isinstance(arguments, dict) else [use.arguments]:
        if isinstance(asked, str) and asked.strip() and asked.lower() in result.lower():
            result = re.sub(f"({_BEFORE_AN_ECHO}){re.escape(asked)}", r"\1", result, flags=re.IGNORECASE)
    return "" if len(result) < _LONGEST_NOTICE and claims_of(result) == ((), True) else result


def plain_words(text: str) -> str:
    """Returns text in the form in which a copy is looked for."""
    return f" {' '.join(search_terms(text))} "


def support_from(claims: Sequence[str], scores: Sequence[float], sources: Iterable[str], *, admits: bool) -> Support:
    """`scores` has the chance that each claim is supported. `admits` is whether the answer says "not found".

    Every claim counts against the credit, but a repeated one earns once, and so does a pasted run of them.
    """
    words, texts = (
        list(map(plain_words, claims)),
        [plain_words(text) for each in sources for _, text in titled_texts(each)],
    )
    earned = [0.0 if text in words[:number] else scores[number] for number, text in enumerate(words)]
    for text in texts:
        for run in _pasted_runs(words, text):
            best = max(run, key=earned.__getitem__)
            earned = [0.0 if number in run and number != best else value for number, value in enumerate(earned)]
    total = sum(earned)
    return Support(
        claims=len(claims),
        unsupported=[claim for claim, score in zip(claims, scores, strict=True) if score <= 0.5],
        credit=total / max(len(claims), 1),
        says_not_found=admits and not claims,
    )


def _pasted_runs(claims: Sequence[str], source: str) -> list[list[int]]:
    """Returns the claims that copy a source: sentences in a row, or most of it in any order. Both are plain words."""
    copied = [
        number for number, claim in enumerate(claims) if len(claim.split()) >= _SHORTEST_PASTED and claim in source
    ]
    runs = [copied] if 2 * sum(len(claims[number]) for number in copied) > len(source) else []
    for number in copied:
        if (
            runs
            and runs[-1] is not copied
            and runs[-1][-1] == number - 1
            and claims[number - 1][:-1] + claims[number] in source
        ):
            runs[-1].append(number)
        else:
            runs.append([number])
    return [run for run in runs if len(run) >= _PASTED_RUN]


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
