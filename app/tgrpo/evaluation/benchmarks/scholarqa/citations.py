"""The recall and the precision of a report's citations."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tgrpo.core.text import SENTENCE_END
from tgrpo.core.values import list_from, truth_from
from tgrpo.data.values import as_object
from tgrpo.evaluation.benchmarks.scholarqa.sections import Section
from tgrpo.evaluation.prompts import JudgePrompt, Templates
from tgrpo.models.replies import read_json
from tgrpo.runtime.jobs import Jobs


@dataclass(frozen=True)
class CheckedClaim:
    """What the judge found of one claim."""

    recall: float = 0.0
    precision: float | None = None  # None if it cites nothing


def _claim(item: object) -> dict[str, Any]:
    fields = as_object(item)
    ids = {
        side: sorted({str(name).strip("[]() ") for name in list_from(fields.get(side))})
        for side in ("supporting", "non_supporting")
    }
    return ids | {"is_fully_supported": truth_from(fields.get("is_fully_supported"))}


CLAIMS = JudgePrompt(
    "cited_claims",
    ("text", "references"),
    "List the claims in the text, one for each sentence or table row, leaving out sentences that only introduce the "
    "subject. A citation also covers neighbouring sentences that plainly rest on it. For each claim, sort the ids that "
    "it cites into those whose reference supports it and those whose reference does not, and say whether together they "
    "support all of it. A reference with only a title supports a claim on that title's subject.",
    '{"claims": [{"text": "...", "supporting": ["S1"], "non_supporting": [], "is_fully_supported": true}]}',
    lambda reply, _: read_json(reply, ["claims"], lambda found: list(map(_claim, list_from(found["claims"])))),
)


async def checked_claims(jobs: Jobs, templates: Templates, section: Section) -> list[CheckedClaim]:
    """Without a real source, each sentence is unsupported and no call is made. An invented id supports nothing."""
    if not section.references:
        return [CheckedClaim() for sentence in SENTENCE_END.split(section.text) if any(map(str.isalpha, sentence))]
    shown = "\n\n".join(f"[{name}]: {reference.text}" for name, reference in section.references.items())
    checked = []
    for claim in await CLAIMS.ask(jobs, templates, section.text, shown):
        real = [section.references[name] for name in claim["supporting"] if name in section.references]
        title_only = sum(reference.is_title_only for reference in real)
        cited = len({*claim["supporting"], *claim["non_supporting"]})
        recall = (bool(real) and claim["is_fully_supported"]) * (0.5 if title_only == len(real) else 1)
        checked.append(CheckedClaim(recall, (len(real) - title_only / 2) / cited if cited else None))
    return checked


def citation_scores(claims: Sequence[CheckedClaim]) -> dict[str, float]:
    precisions = [claim.precision for claim in claims if claim.precision is not None]
    return {
        "citation_recall": statistics.fmean([claim.recall for claim in claims] or [0]),
        "citation_precision": statistics.fmean(precisions or [0]),
    }
