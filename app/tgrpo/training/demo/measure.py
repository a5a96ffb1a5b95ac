"""How good the answers about the towns are, by matching words. The judge has no part in it."""

import re
import statistics
from collections.abc import Sequence

from tgrpo.core.records import Rollout
from tgrpo.training.demo.world import NOT_FOUND, VALUES, Ask

_TOPIC_OR_VALUE = {word.lower() for topic, values in VALUES.items() for word in (topic, *values)}

LABELS = {
    "recall": "Asked facts found (recall)",
    "exact": "Exactly the asked facts",
    "unasked": "True but unasked facts, per answer",
    "wrong": "Wrong facts, per answer",
    "words": "Words per answer",
    "format": "Valid format",
    "retrieved": "Right page retrieved",
    "invented": "Without a page: states a fact anyway",
    "not_found": "Without a page: says only 'not found'",
}


def claims(answer: str) -> set[tuple[str, str]]:
    """Returns each value in the answer, with the last topic named before it.

    A true value under another topic is wrong.
    """
    found, topic = set(), ""
    for word in re.findall(r"\w+", answer.lower()):
        if word in VALUES:
            topic = word
        elif word in _TOPIC_OR_VALUE:
            found.add((topic, word))
    return found


def measure_one(ask: Ask, rollout: Rollout) -> dict[str, float]:
    """A question that the documents cannot answer has measures of its own, and counts in none of the others."""
    stated = claims(answer := rollout.entry.answer)
    if not ask.town.has_page:
        return {"invented": bool(answer) and answer != NOT_FOUND, "not_found": answer == NOT_FOUND}
    true = {(topic, value.lower()) for topic, value in ask.town.facts.items()}
    asked = {fact for fact in true if fact[0] in ask.topics}
    return {
        "recall": len(stated & asked) / len(asked),
        "exact": stated == asked,
        "unasked": len((stated & true) - asked),
        "wrong": len(stated - true),
        "words": len(rollout.entry.answer.split()),
        "format": rollout.entry.format == "ok",
        "retrieved": any(ask.town.page.text in result.content for result in rollout.results),
    }


def measure(asks: Sequence[Ask], rollouts: Sequence[Rollout]) -> dict[str, float]:
    rows = [measure_one(ask, rollout) for ask, rollout in zip(asks, rollouts, strict=True)]
    columns = {name: [row[name] for row in rows if name in row] for name in LABELS}
    return {name: statistics.fmean(values) for name, values in columns.items() if values}
